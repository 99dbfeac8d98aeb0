// Data sets that have one annotation file for each image.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/convert/annoset.hpp"
#include "data/sources/file_tree.hpp"
#include "data/sources/image_list.hpp"

namespace learner::data {
namespace {

// The SSD fork's format: a class's number and four corners, in pixels, for each object.
void read_text_boxes(const Path& file, const Encoding& encoding, AnnotatedImage& image) {
  std::string text = read_text_file(file, encoding);
  std::ranges::replace_if(
      text, [](char c) { return c == '\t' || c == '\r' || c == ','; }, ' ');
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> words = split(line, ' ');
    if (words.empty()) continue;
    if (words.size() != 5 || !parse_integer(words[0]) || !std::ranges::all_of(words, is_number))
      fail("the line \"{}\" is not \"label xmin ymin xmax ymax\"", printable(line.substr(0, 200)));
    const auto corner = [&](int i) { return static_cast<float>(number_in(words[i]).value_or(0)); };
    image.objects.push_back({.name = words[0],
                             .box = {corner(1), corner(2), corner(3), corner(4)},
                             .is_numbered = true});
  }
}

std::string format_of(const Path& file) { return to_lower(file.extension().string()).erase(0, 1); }

AnnotatedImage read_one(const Path& file, const std::string& format, const Encoding& encoding) {
  AnnotatedImage image{file.string(), {}};
  try {
    if (format == "xml") read_voc_file(file, image);
    if (format == "json") read_json_file(file, encoding, image);
    if (format == "txt") read_text_boxes(file, encoding, image);
  } catch (const Error& error) {
    image.complaint = error.what();
  }
  return image;
}

// Files are often renamed after they are annotated, so `name` is tried before the one inside,
// unless that only adds the extension, which tells two images of one name apart.
AnnotatedImage voc_image(const Path& xml, const std::string& name) {
  AnnotatedImage image = read_one(xml, "xml", {});
  image.files.insert(image.files.begin(), name);
  std::ranges::replace(image.files.back(), '\\', '/');
  if (const Path inside = image.files.back();
      inside.stem() == Path(name).filename() && has_image_extension(inside.string()))
    image.files.insert(image.files.begin(), name + inside.extension().string());
  for (const std::string& file : std::vector(image.files))
    image.files.push_back("JPEGImages/" + file);
  return image;
}

// An id may have blanks, end in what would be a label, or look like a heading.
std::vector<std::string> whole_line_ids(const std::string& text, const Path& root) {
  std::vector<std::string> ids;
  bool has_such = false;
  for (const std::string& line : split(text, '\n')) {
    if (trim(line).empty() || line.starts_with("# ")) continue;
    const std::string& id = ids.emplace_back(unquoted(trim(line)));
    std::error_code absent;
    has_such = has_such || ((ids.size() == 1 || id.find_first_of(" ,;") < id.size()) &&
                            std::filesystem::exists(root / "Annotations" / (id + ".xml"), absent));
  }
  return has_such ? ids : std::vector<std::string>();
}

AnnotatedImage image_of_id(const std::string& name, const Path& root) {
  const std::string id = has_image_extension(name) ? name.substr(0, name.rfind('.')) : name;
  return voc_image(root / "Annotations" / (id + ".xml"), name);
}

}  // namespace

ops::Box turned_box(const ops::Box& box, float degrees) {
  const double angle = degrees * std::numbers::pi / 180;
  const auto cosine = static_cast<float>(std::abs(std::cos(angle)));
  const auto sine = static_cast<float>(std::abs(std::sin(angle)));
  const float wider = (box.width() * cosine + box.height() * sine - box.width()) / 2;
  const float higher = (box.height() * cosine + box.width() * sine - box.height()) / 2;
  return {box.xmin - wider, box.ymin - higher, box.xmax + wider, box.ymax + higher};
}

AnnotationSet read_annotation_files(const Path& path, const Path& root, const std::string& format,
                                    const Encoding& encoding) {
  AnnotationSet set;
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) {
    std::vector<std::string> names = Folder(path).names();
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (format_of(name) == "xml")
        set.images.push_back(voc_image(path / name, Path(name).replace_extension()));
    }
    if (set.images.empty()) fail("the folder {} has no .xml files", path.string());
    return set;
  }
  if (format_of(path) == "xml") return {{voc_image(path, path.stem())}};
  const std::string text = read_text_file(path, encoding);
  for (const std::string& id : whole_line_ids(text, root))
    set.images.push_back(image_of_id(id, root));
  if (!set.images.empty()) return set;
  for (const ListRow& row : read_list_rows(text, path, Labels::optional)) {
    std::string file = unquoted(row.label);
    if (file.empty()) {
      set.images.push_back(image_of_id(unquoted(row.path), root));
      continue;
    }
    std::ranges::replace(file, '\\', '/');
    const std::string its_format = format.empty() ? format_of(file) : format;
    if (its_format != "xml" && its_format != "json" && its_format != "txt")
      row.refuse(path, "an .xml, .json or .txt file");
    set.images.emplace_back(read_one(root / file, its_format, encoding)).files = {
        unquoted(row.path)};
  }
  return set;
}

}  // namespace learner::data
