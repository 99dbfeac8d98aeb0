#include "data/sources/file_tree.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace learner::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// `above` holds the folders on the way here, so that a link to one of them is not followed.
void add_names(const Path& folder, const std::string& prefix, std::vector<Path>& above,
               std::vector<std::string>& names) {
  check_interrupt();
  std::error_code error;
  const Path real = fs::canonical(folder, error);
  if (std::ranges::find(above, real) != above.end()) return;
  const fs::directory_iterator entries(folder, error);
  if (error) fail("cannot read the folder {}: {}", folder.string(), error.message());
  above.push_back(real);
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (is_hidden(name)) continue;
    if (!entry.is_directory(error)) {
      names.push_back(prefix + name);
      continue;
    }
    names.push_back(prefix + name + "/");
    add_names(entry.path(), prefix + name + "/", above, names);
  }
  above.pop_back();
}

bool is_file(const Path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

}  // namespace

std::optional<std::string> FileTree::find(const std::string& listed) const {
  if (auto found = locate(listed)) return found;
  std::string name = listed;
  std::ranges::replace(name, '\\', '/');
  for (const std::string& spelling : {name, composed(name), decomposed(name)}) {
    if (auto found = locate(spelling)) return found;
  }
  if (has_image_extension(name)) return std::nullopt;
  for (const char* extension : {".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif", ".PNG", ".bmp",
                                ".BMP", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}) {
    if (auto found = locate(name + extension)) return found;
  }
  return std::nullopt;
}

std::string FileTree::shorter_path_hint(const std::string& listed) const {
  for (const std::string& end : find(listed) ? std::vector<std::string>() : shorter_paths(listed)) {
    if (const std::optional<std::string> found = find(end)) {
      return printable(fmt::format(". If {} is meant, remove \"{}\" from the start of the paths",
                                   describe(*found), listed.substr(0, listed.size() - end.size())));
    }
  }
  return "";
}

std::size_t FileTree::checked_size(std::size_t bytes) {
  constexpr std::size_t kMostBytes = kMaxFileBytes - 1024;  // A Datum must hold it.
  if (bytes > kMostBytes) fail("it exceeds the limit of {} bytes", kMostBytes);
  return bytes;
}

Folder::Folder(std::string root) : root_(std::move(root)) {
  std::error_code error;
  if (!root_.ends_with('/') && fs::is_directory(root_, error)) root_ += '/';
}

std::vector<std::string> Folder::names() const {
  std::error_code error;
  if (!fs::is_directory(root_, error)) fail("the folder {} does not exist", root_);
  std::vector<std::string> names;
  std::vector<Path> above;
  add_names(root_, "", above, names);
  return names;
}

// A name that starts with a slash is of a file outside the root.
std::optional<std::string> Folder::locate(const std::string& name) const {
  if (!name.starts_with('/')) return is_file(root_ + name) ? name : locate_from_above(name);
  if (!root_.empty() && is_file(root_ + name)) return name.substr(name.find_first_not_of('/'));
  if (!is_file(name)) return std::nullopt;
  std::error_code error;
  const Path inside = Path(name).lexically_relative(fs::absolute(root_, error).lexically_normal());
  return root_.ends_with('/') && !inside.empty() && *inside.begin() != ".." ? inside.string()
                                                                            : name;
}

// A path may repeat the folders at the root's end, and so be relative to a folder above the root.
std::optional<std::string> Folder::locate_from_above(const std::string& name) const {
  std::error_code error;
  const std::string root = fs::absolute(root_.empty() ? "./" : root_, error).lexically_normal();
  for (std::size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
    std::string rest = name.substr(end + 1);
    if (root.ends_with('/' + name.substr(0, end + 1)) && is_file(root_ + rest)) return rest;
  }
  return std::nullopt;
}

std::string Folder::describe(const std::string& name) const {
  return name.starts_with('/') ? name : root_ + name;
}

std::string Folder::read_start(const std::string& name, std::size_t bytes) const {
  const Descriptor file(describe(name), O_RDONLY | O_NONBLOCK);  // A named pipe would block.
  if (!file.is_open()) fail("it cannot be opened: {}", system_error_text());
  note_input(describe(name));
  return file.read(0, checked_size(std::min(bytes, file.size())));
}

void Folder::prefetch(const std::string& name) const {
  std::error_code error;
  const std::size_t bytes = fs::file_size(describe(name), error);
  if (!error && bytes <= kMaxFileBytes) Descriptor(describe(name), O_RDONLY).prefetch(0, bytes);
}

bool is_hidden(std::string_view name) {
  constexpr std::array kLeftBySystems{"__macosx"sv, "thumbs.db"sv,  "desktop.ini"sv,
                                      "@eadir"sv,   "lost+found"sv, "$recycle.bin"sv};
  return std::ranges::any_of(split(to_lower(name), '/'), [&](const std::string& part) {
    return part.starts_with('.') || part.find(".partial-") != std::string::npos ||
           std::ranges::count(kLeftBySystems, part) > 0;
  });
}

bool has_image_extension(std::string_view name) {
  // Those from .heic on cannot be decoded. They count, so that they are reported and not silently
  // ignored.
  constexpr std::array kExtensions{".jpg"sv, ".jpeg"sv, ".jpe"sv,  ".jfif"sv, ".png"sv,  ".bmp"sv,
                                   ".tif"sv, ".tiff"sv, ".webp"sv, ".gif"sv,  ".ppm"sv,  ".pgm"sv,
                                   ".pbm"sv, ".pnm"sv,  ".heic"sv, ".heif"sv, ".avif"sv, ".jxl"sv,
                                   ".jp2"sv, ".j2k"sv,  ".dcm"sv,  ".exr"sv,  ".tga"sv,  ".dng"sv,
                                   ".cr2"sv, ".nef"sv,  ".arw"sv};
  name.remove_prefix(name.size() - std::min(name.size(), ".jpeg"sv.size()));
  const std::size_t dot = name.rfind('.');
  return dot != std::string_view::npos &&
         std::ranges::count(kExtensions, to_lower(name.substr(dot))) > 0;
}

}  // namespace learner::data
