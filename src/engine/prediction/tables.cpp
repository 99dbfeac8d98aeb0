#include "engine/prediction/tables.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "base/outputs.hpp"
#include "base/text.hpp"
#include "data/augment/augment.hpp"
#include "data/image/processing.hpp"
#include "data/sources/image_list.hpp"

namespace learner::engine {

using ops::DetectionRow;

namespace {

// The shortest text that parses back to the same float.
std::string value_cell(float value) { return fmt::format(",{}", value); }

}  // namespace

PredictionTable::PredictionTable(const ImageSet& set, const PreparedImages& images, Columns columns,
                                 data::ClassNames classes)
    : images_(images),
      columns_(std::move(columns)),
      classes_(std::move(classes)),
      has_labels_(set.has_labels()) {
  if (columns_.top_k > 0) number_labels(set);
}

void PredictionTable::number_labels(const ImageSet& set) {
  std::set<std::string> labels;
  for (const ImageSet::Entry& image : set.images) labels.insert(image.label);
  labels.erase("");
  const bool are_names =
      std::ranges::all_of(labels, [&](const std::string& label) { return classes_.has(label); });
  const bool can_be_numbers = !are_names && (!set.labels_are_folders || classes_.names().empty());

  for (const std::string& label : labels) {
    const double number = can_be_numbers ? data::number_in(label).value_or(-1) : -1;
    if (number >= 0 && number < static_cast<double>(columns_.values) &&
        number == std::trunc(number)) {
      label_numbers_[label] = static_cast<Index>(number);
    } else if (classes_.has(label)) {
      label_numbers_[label] = classes_.number(label);
    } else {
      unknown_labels_.push_back(printable(label));
    }
  }
}

std::string PredictionTable::class_cell(Index number) const {
  const std::vector<std::string>& names = classes_.names();
  return "," + (number < std::ssize(names) ? csv_text(names[number]) : std::to_string(number));
}

std::string PredictionTable::header() const {
  std::string line = has_labels_ ? "file,true_label" : "file";
  if (columns_.has_shapes) return line + ",shape," + csv_text(columns_.blob) + "\n";
  for (Index i = 1; i <= columns_.top_k; ++i) line += fmt::format(",class_{0},score_{0}", i);
  for (Index i = 0; columns_.top_k == 0 && i < columns_.values; ++i)
    line += "," + csv_text(fmt::format("{}_{}", columns_.blob, i));
  return line + "\n";
}

std::string PredictionTable::best_classes(std::span<const float> scores) const {
  std::vector<Index> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](Index i) {
    return std::pair(std::isnan(scores[i]) ? INFINITY : -scores[i], i);
  };
  std::ranges::partial_sort(order, order.begin() + columns_.top_k, {}, rank);
  std::string cells;
  for (Index i = 0; i < columns_.top_k; ++i)
    cells += class_cell(order[i]) + value_cell(scores[order[i]]);
  return cells;
}

std::string PredictionTable::rows(Index number, const Shape& shape, std::span<const float> values) {
  const ImageSet::Entry& image = images_.first_image(number);
  std::string line = csv_path(image.name);
  const auto truth = label_numbers_.find(image.label);
  const bool is_labelled = truth != label_numbers_.end();
  if (has_labels_) line += is_labelled ? class_cell(truth->second) : "," + csv_text(image.label);
  if (columns_.has_shapes) {
    line += values.empty() ? ",," : "," + to_string(shape);
    for (const float value : values) line += value_cell(value);
    return line + "\n";
  }
  if (!values.empty() && std::ssize(values) != columns_.values) {
    fail(
        "\"{}\" has {} values for {}, and {} for other images; give --resize, or a --blob without "
        "--top_k",
        columns_.blob, values.size(), images_.describe(number), columns_.values);
  }
  if (values.empty())
    return line.append(columns_.top_k == 0 ? columns_.values : 2 * columns_.top_k, ',') + "\n";
  if (columns_.top_k == 0) {
    for (const float value : values) line += value_cell(value);
    return line + "\n";
  }
  if (has_labels_ && !is_labelled)
    (image.label.empty() ? tally_.unlabelled : tally_.of_other_classes) += 1;
  if (is_labelled) {
    // As in the Accuracy layer, a tie counts against the true class.
    const float own = truth->second < std::ssize(values) ? values[truth->second] : NAN;
    const Index place = std::ranges::count_if(values, [&](float score) { return !(score < own); });
    tally_.labelled += 1;
    tally_.right += place == 1 ? 1 : 0;
    tally_.right_in_top_k += place <= columns_.top_k ? 1 : 0;
  }
  return line + best_classes(values) + "\n";
}

BoxTable::BoxTable(const ImageSet& set, const PreparedImages& images, caffe::Transform transform,
                   data::ClassNames classes, BoxOptions options)
    : set_(set),
      images_(images),
      transform_(std::move(transform)),
      classes_(std::move(classes)),
      options_(std::move(options)) {}

std::vector<DetectionRow> BoxTable::boxes_of(Index number, caffe::Size size,
                                             std::span<const float> values) const {
  constexpr float kUsualLeastScore = 0.5F;
  // The net saw only the crop, if there is one.
  const caffe::Size stored =
      transform_.crop + transform_.pad == 0 ? size : images_.read(number).picture->format().size;
  const ops::Box view = data::in_pixels(
      data::view_of(data::draw_framing(transform_, stored, Random(0)), stored), size);
  std::vector<DetectionRow> boxes;
  for (std::size_t first = 0; first < values.size(); first += ops::kValuesOf<DetectionRow>) {
    const auto at = [&](std::size_t i) { return values[first + i]; };
    if (at(1) < 0 || at(2) < options_.least_score.value_or(kUsualLeastScore)) continue;
    const ops::Box box =
        view.part({at(3), at(4), at(5), at(6)}).within(data::in_pixels(ops::kWholeImage, size));
    if (box.area() > 0) boxes.push_back({0, at(1), at(2), box});
  }
  return boxes;
}

std::string BoxTable::name_of(const DetectionRow& found) const {
  const auto label = static_cast<std::size_t>(found.label);
  return label < classes_.names().size() ? classes_.names()[label] : std::to_string(label);
}

void BoxTable::draw(const data::Picture& picture, const std::string& name,
                    const std::vector<DetectionRow>& boxes) const {
  const data::Image image = picture.decode_all();
  for (auto found = boxes.rbegin(); found != boxes.rend(); ++found) {
    data::draw_labelled_box(image, found->box,
                            fmt::format("{} {:.2f}", name_of(*found), found->score),
                            static_cast<int>(found->label));
  }
  // A list's path may be absolute or lead upwards, and the copy must stay in the folder.
  Path file = options_.drawings;
  for (const Path& part : Path(name).relative_path()) file /= part == ".." ? "_" : part;
  file += ".boxes.jpg";
  prepare_folder_of(file);
  write_output(file, data::encode_image(image, "JPEG"));
}

std::string BoxTable::rows(Index number, const Shape& /*shape*/, std::span<const float> values) {
  const std::string& name = images_.first_image(number).name;
  std::string lines;
  if (!values.empty()) {
    const std::unique_ptr<data::Picture> picture = data::open_picture(
        set_.folder.read(set_.folder.find(name).value_or(name)), data::Colours::bgr);
    const std::vector<DetectionRow> boxes = boxes_of(number, picture->format().size, values);
    for (const DetectionRow& found : boxes) {
      const ops::Box& box = found.box;
      lines += fmt::format("{},{},{},{:.2f},{:.2f},{:.2f},{:.2f}\n", csv_path(name),
                           csv_text(name_of(found)), found.score, box.xmin, box.ymin, box.xmax,
                           box.ymax);
    }
    if (!options_.drawings.empty()) draw(*picture, name, boxes);
  }
  return lines.empty() ? csv_path(name) + ",,,,,,\n" : lines;
}

}  // namespace learner::engine
