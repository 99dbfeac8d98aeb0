#include "predict/image_set.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "convert/class_folders.hpp"
#include "data/list_rows.hpp"

namespace learner {
namespace {

ImageSet images_in_folder(const Path& path) {
  ImageSet set{.folder = Folder(path), .labels_are_folders = true};
  std::vector<std::string> names = set.folder.names();
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (name.ends_with('/') || !is_image(set.folder, name)) continue;
    const std::size_t slash = name.find('/');
    set.images.push_back({name, slash == std::string::npos ? "" : name.substr(0, slash)});
  }
  if (!set.images.empty()) return set;
  const bool is_database =
      std::ranges::count(names, "data.mdb") + std::ranges::count(names, "CURRENT") > 0;
  fail("the folder {} has no images{}", path.string(),
       is_database ? "; `learner test` scores a database" : "");
}

ImageSet images_in_list(const Path& list, const std::string& root, const Encoding& encoding) {
  const std::string text = read_text_file(list, encoding);
  const std::vector<ListRow> rows = read_list_rows(text, list, Labels::optional);
  std::vector<ListedImage> paths;
  paths.reserve(rows.size());
  for (const ListRow& row : rows) paths.push_back({unquoted(row.path), 0});
  for (const std::string& start :
       root.empty() ? std::vector<std::string>{"", list.parent_path()} : std::vector{root}) {
    ImageSet set{Folder(start)};
    if (!has_some(set.folder, paths)) continue;
    for (std::size_t i = 0; i < rows.size(); ++i)
      set.images.push_back({std::move(paths[i].name), unquoted(rows[i].label)});
    return set;
  }
  fail("the images of {}, such as \"{}\", cannot be found; give their folder as --root_folder{}",
       list.string(), printable(paths.front().name),
       shorter_path_hint(Folder(root.empty() ? list.parent_path().string() : root), paths));
}

}  // namespace

bool ImageSet::has_labels() const {
  return std::ranges::any_of(images, [](const Entry& image) { return !image.label.empty(); });
}

ImageSet find_images(const Path& path, const std::string& root, const Encoding& encoding) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) fail("--images {} does not exist", path.string());
  if (std::filesystem::is_directory(path, error)) return images_in_folder(path);
  if (Folder here(""); std::filesystem::is_regular_file(path, error) && is_image(here, path))
    return {std::move(here), {{path}}};
  return images_in_list(path, root, encoding);
}

}  // namespace learner
