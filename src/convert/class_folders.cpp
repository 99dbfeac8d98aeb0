#include "convert/class_folders.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "convert/packed_tree.hpp"
#include "image/picture.hpp"

namespace learner {
namespace {

std::string first_folder(const std::string& name) { return name.substr(0, name.find('/')); }

void warn_of_odd_classes(const std::set<std::string>& filled, const std::set<std::string>& folders,
                         const std::vector<std::string>& strays, const std::string& root) {
  std::vector<std::string> empty;
  std::ranges::set_difference(folders, filled, std::back_inserter(empty));
  LOG_IF(WARNING, !empty.empty()) << "These folders have no images, and are no classes: "
                                  << printable(join_first(empty, ", "));
  std::vector<std::string> packed;
  std::ranges::copy_if(strays, std::back_inserter(packed), [&](const std::string& name) {
    const std::string stem(archive_stem(name));
    return !stem.empty() && stem.find('/') == std::string::npos && !folders.contains(stem);
  });
  LOG_IF(WARNING, !packed.empty())
      << "Archives beside subfolders are not read; unpack these if they are classes: "
      << printable(join_first(packed, ", "));
  const bool has_splits = std::ranges::any_of(filled, [](const std::string& name) {
    return to_lower(name) == "train" || to_lower(name) == "training";
  });
  LOG_IF(WARNING, filled.size() == 1 || (has_splits && filled.size() <= 3)) << fmt::format(
      "The only classes are {}. If those hold the real classes, name one of them in place of {}",
      printable(join_first({filled.begin(), filled.end()}, ", ")), root);
}

}  // namespace

bool is_image(const FileTree& tree, const std::string& name) {
  if (has_image_extension(name)) return true;
  check_interrupt();
  try {
    return !image_format(tree.read_start(name, kImageSignatureBytes)).empty();
  } catch (const Error&) {
    return false;
  }
}

ImageList list_class_folders(const FileTree& tree, const std::string& root,
                             const std::optional<ClassNames>& classes) {
  std::vector<std::string> names = tree.names();
  std::ranges::sort(names);
  ImageList list;
  std::set<std::string> folders;
  std::set<std::string> filled;
  std::vector<std::string> strays;
  list.images.reserve(names.size());
  for (std::string& name : names) {
    const bool is_nested = name.find('/') != std::string::npos;
    if (is_nested) folders.insert(first_folder(name));
    if (name.ends_with('/')) continue;
    if (is_nested && is_image(tree, name)) {
      filled.insert(first_folder(name));
      list.images.push_back({std::move(name), 0});
    } else {
      strays.push_back(std::move(name));
    }
  }
  if (folders.empty()) {
    fail(
        "{} has no class subfolders. Put each class's images in a folder of its own, or give a "
        "list "
        "of paths and labels: convert_imageset ROOT LIST DB",
        root);
  }
  if (filled.empty()) fail("the subfolders of {} have no images", root);
  LOG_IF(INFO, !strays.empty()) << fmt::format("Ignoring {}: {}",
                                               counted(std::ssize(strays), "other file"),
                                               printable(join_first(strays, ", ")));
  warn_of_odd_classes(filled, folders, strays, root);

  list.classes = classes ? *classes : ClassNames::sorted(filled);
  for (ListedImage& image : list.images)
    image.label = list.classes.number(first_folder(image.name));
  return list;
}

}  // namespace learner
