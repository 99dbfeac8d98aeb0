#include "predict/box_table.hpp"

#include <algorithm>

#include "base/csv.hpp"
#include "base/error.hpp"
#include "base/outputs.hpp"
#include "data/augment.hpp"
#include "image/processing.hpp"

namespace learner {

BoxTable::BoxTable(const ImageSet& set, const PreparedImages& images, Transform transform,
                   ClassNames classes, BoxWishes wishes)
    : set_(set),
      images_(images),
      transform_(std::move(transform)),
      classes_(std::move(classes)),
      wishes_(std::move(wishes)) {}

std::vector<DetectionRow> BoxTable::boxes_of(Index number, Size size,
                                             std::span<const double> values) const {
  constexpr float kUsualLeastScore = 0.5F;
  // The net saw only the crop, if there is one.
  const Size stored =
      transform_.crop + transform_.pad == 0 ? size : images_.read(number).picture->format().size;
  const Box view = in_pixels(view_of(draw_framing(transform_, stored, Random(0)), stored), size);
  std::vector<DetectionRow> boxes;
  for (std::size_t first = 0; first < values.size(); first += kValuesOf<DetectionRow>) {
    const auto at = [&](std::size_t i) { return static_cast<float>(values[first + i]); };
    if (at(1) < 0 || at(2) < wishes_.least_score.value_or(kUsualLeastScore)) continue;
    const Box box = view.part({at(3), at(4), at(5), at(6)}).within(in_pixels(kWholeImage, size));
    if (box.area() > 0) boxes.push_back({0, at(1), at(2), box});
  }
  return boxes;
}

std::string BoxTable::name_of(const DetectionRow& found) const {
  const auto label = static_cast<std::size_t>(found.label);
  return label < classes_.names().size() ? classes_.names()[label] : std::to_string(label);
}

void BoxTable::draw(const Picture& picture, const std::string& name,
                    const std::vector<DetectionRow>& boxes) const {
  const Image image = picture.decode_all();
  for (auto found = boxes.rbegin(); found != boxes.rend(); ++found) {
    draw_labelled_box(image, found->box, fmt::format("{} {:.2f}", name_of(*found), found->score),
                      static_cast<int>(found->label));
  }
  // A list's path may be absolute or lead upwards, and the copy must stay in the folder.
  Path file = wishes_.drawings;
  for (const Path& part : Path(name).relative_path()) file /= part == ".." ? "_" : part;
  file += ".boxes.jpg";
  prepare_folder_of(file);
  write_output(file, encode_image(image, "JPEG"));
}

std::string BoxTable::rows(Index number, std::span<const double> values) {
  const std::string& name = images_.first_image(number).name;
  std::string lines;
  if (!values.empty()) {
    const std::unique_ptr<Picture> picture =
        open_picture(set_.folder.read(set_.folder.find(name).value_or(name)), Colours::bgr);
    const std::vector<DetectionRow> boxes = boxes_of(number, picture->format().size, values);
    for (const DetectionRow& found : boxes) {
      const Box& box = found.box;
      lines += fmt::format("{},{},{},{:.2f},{:.2f},{:.2f},{:.2f}\n", csv_path(name),
                           csv_text(name_of(found)), found.score, box.xmin, box.ymin, box.xmax,
                           box.ymax);
    }
    if (!wishes_.drawings.empty()) draw(*picture, name, boxes);
  }
  return lines.empty() ? csv_path(name) + ",,,,,,\n" : lines;
}

}  // namespace learner
