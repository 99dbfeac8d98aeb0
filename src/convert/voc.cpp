// Pascal VOC's XML files.

#include <algorithm>
#include <cmath>
#include <pugixml.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "convert/annotated_image.hpp"
#include "data/file_tree.hpp"
#include "data/list_rows.hpp"

namespace learner {
namespace {

constexpr std::size_t kMaxXmlBytes = std::size_t{64} << 20;

std::string text_of(const pugi::xml_node& node, const char* child) {
  return composed(trim(node.child_value(child)));
}

AnnotatedImage::Object read_object(const pugi::xml_node& node) {
  const std::string name = text_of(node, "name");
  if (name.empty()) fail("an object has no <name>");
  const auto corner = [&](const char* tag) {
    std::string text = text_of(node.child("bndbox"), tag);
    std::ranges::replace(text, ',', '.');
    const std::optional<double> value = parse_number(text);
    if (!value) fail("the object \"{}\" has no number as <{}> of its <bndbox>", name, tag);
    return static_cast<float>(*value);
  };
  const std::string difficult = to_lower(text_of(node, "difficult"));
  return {name,
          {corner("xmin"), corner("ymin"), corner("xmax"), corner("ymax")},
          difficult == "1" || difficult == "true"};
}

void read_xml(const Path& file, AnnotatedImage& image) {
  const std::string text = read_text_file(file, kMaxXmlBytes);
  pugi::xml_document document;
  const pugi::xml_parse_result result =
      document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!result) {
    const std::string_view before = std::string_view(text).substr(0, result.offset);
    fail("it is not XML, from line {} on: {}", 1 + std::ranges::count(before, '\n'),
         result.description());
  }
  const pugi::xml_node top = document.child("annotation");
  if (!top) fail("it has no <annotation>, so it is not in Pascal VOC's format");
  if (const std::string name = text_of(top, "filename"); !name.empty()) image.files.push_back(name);
  const auto side = [&](const char* tag) {
    return std::lround(parse_number(text_of(top.child("size"), tag)).value_or(0));
  };
  if (side("height") > 0 && side("width") > 0) image.size = Size{side("height"), side("width")};
  for (const pugi::xml_node& node : top.children("object"))
    image.objects.push_back(read_object(node));
}

// Files are often renamed after they are annotated, so `name` is tried before the one inside.
AnnotatedImage image_of(const Path& xml, const std::string& name, bool is_only_name) {
  AnnotatedImage image{xml.string(), {name}};
  try {
    read_xml(xml, image);
  } catch (const Error& error) {
    image.complaint = error.what();
  }
  if (is_only_name) {
    image.files.resize(1);
    return image;
  }
  for (const std::string& file : std::vector(image.files))
    image.files.push_back("JPEGImages/" + file);
  return image;
}

bool is_xml(const std::string& name) { return to_lower(name).ends_with(".xml"); }

}  // namespace

AnnotationSet read_voc(const Path& path, const Path& root) {
  AnnotationSet set;
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) {
    std::vector<std::string> names = Folder(path).names();
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (is_xml(name))
        set.images.push_back(image_of(path / name, Path(name).replace_extension(), false));
    }
    if (set.images.empty()) fail("the folder {} has no .xml files", path.string());
    return set;
  }
  if (is_xml(path)) return {{image_of(path, path.stem(), false)}};
  const std::string text = read_text_file(path);
  for (const ListRow& row : read_list_rows(text, path, Labels::optional)) {
    const std::string name = unquoted(row.path);
    std::string xml = unquoted(row.label);
    std::ranges::replace(xml, '\\', '/');
    if (!xml.empty() && !is_xml(xml)) row.refuse(path, "an .xml file");
    const std::string id = has_image_extension(name) ? name.substr(0, name.rfind('.')) : name;
    set.images.push_back(xml.empty() ? image_of(root / "Annotations" / (id + ".xml"), name, false)
                                     : image_of(root / xml, name, true));
  }
  return set;
}

}  // namespace learner
