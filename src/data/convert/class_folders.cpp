#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <regex>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "data/convert/archive.hpp"
#include "data/convert/imageset.hpp"
#include "data/image/picture.hpp"

namespace learner::data {
namespace {

std::string first_folder(const std::string& name) { return name.substr(0, name.find('/')); }

// A single class may really be called "train", among cars and boats.
void check_folders_are_classes(const std::set<std::string>& filled,
                               const std::vector<ListedImage>& images, const std::string& root) {
  std::set<std::string> inner;
  for (const ListedImage& image : images) {
    const std::size_t slash = image.name.find('/', image.name.find('/') + 1);
    if (slash != std::string::npos) inner.insert(image.name.substr(0, slash));
  }
  const auto has_classes = [&](const std::string& folder) {
    return std::ranges::count_if(
               inner, [&](const std::string& name) { return name.starts_with(folder + '/'); }) > 1;
  };
  std::vector<std::string> splits;
  std::ranges::copy_if(filled, std::back_inserter(splits), names_split);
  const bool are_splits = splits.size() == filled.size() ||
                          (splits.size() > 1 && 2 * splits.size() > filled.size()) ||
                          std::ranges::any_of(splits, has_classes);
  if (!are_splits && (filled.size() > 1 || !has_classes(*filled.begin()))) return;
  fail(
      "the subfolders of {} are {}, which are not classes; convert the one that holds the classes, "
      "as in {}, or give a list",
      root, printable(join_first({filled.begin(), filled.end()}, ", ")),
      (Path(root) / (splits.empty() ? *filled.begin() : splits.front())).string());
}

bool is_note(const std::string& name) {
  static const std::regex note(
      R"(.*\.(txt|md|csv|json|xml|ya?ml|html?|pdf|py|sh)|(.*/)?(readme|licen[cs]e|notes?))",
      std::regex::icase);
  return std::regex_match(name, note);
}

// `others` are the files that are not images. An archive may stay beside what was unpacked from it.
void check_no_class_is_lost(const FileTree& tree, const std::vector<ListedImage>& images,
                            const std::set<std::string>& filled,
                            const std::vector<std::string>& others) {
  const auto refuse = [](const std::string& complaint) {
    fail("{}, or leave it out with --skip_broken", printable(complaint));
  };
  for (const std::string& name : others) {
    const std::string folder = first_folder(name);
    std::string stem(archive_stem(name));
    if (name.ends_with(".7z") || name.ends_with(".rar")) stem = name.substr(0, name.rfind('.'));
    const auto next = std::ranges::lower_bound(images, stem + '/', {}, &ListedImage::name);
    if (!stem.empty() && (next == images.end() || !next->name.starts_with(stem + '/')))
      refuse(name + " is an archive beside subfolders, and its images would be lost; unpack it");
    if (folder != name && !filled.contains(folder) && !is_note(name))
      refuse(fmt::format(
          "no file of the class {}, such as {}, is an image that can be read; correct the files",
          folder, name));
    std::error_code absent;
    if (const Path path = tree.describe(name);
        std::filesystem::is_symlink(path, absent) && !std::filesystem::exists(path, absent))
      refuse(name + " is a broken link, perhaps to a folder of images; correct it");
  }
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

ImageList list_class_folders(const FileTree& tree, const ImagesetOptions& options,
                             const std::optional<ClassNames>& classes) {
  const std::string& root = options.root;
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
  if (!classes ||
      !std::ranges::all_of(filled, [&](const std::string& name) { return classes->has(name); }))
    check_folders_are_classes(filled, list.images, root);
  if (!options.skips_broken) check_no_class_is_lost(tree, list.images, filled, strays);
  std::vector<std::string> empty;
  std::ranges::set_difference(folders, filled, std::back_inserter(empty));
  LOG_IF(WARNING, !empty.empty())
      << "These folders have no images, so they are not used as classes: "
      << printable(join_first(empty, ", "));

  std::map<std::string, std::string> words;
  std::set<std::string> distinct;
  for (const std::string& folder : filled)
    distinct.insert(words[folder] = decoded(folder, options.encoding,
                                            "the name of the folder " + composed(folder)));
  list.classes = classes ? *classes : ClassNames::sorted(distinct);
  for (ListedImage& image : list.images)
    image.label = list.classes.number(words[first_folder(image.name)]);
  return list;
}

}  // namespace learner::data
