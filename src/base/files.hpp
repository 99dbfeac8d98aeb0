#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace learner {

using Path = std::filesystem::path;

// Protobuf's limit on a message, and so on every file that is read whole.
constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 1;

std::string read_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// Gives the file to `take` a piece at a time, and then an empty one.
void read_pieces(const Path& path, std::size_t max_bytes,
                 const std::function<void(std::string_view)>& take);

Path folder_of(const Path& path);

// "D:/data", which names no file here.
bool is_on_windows_drive(std::string_view name);

// Finds a path that `naming_file` gives: from the working folder, then from that file's folder,
// and then beside that file, if its folder's path ends as the name's folders do.
// Throws if neither exists; `what` is for the message, as in "the database".
Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what);

// The ever shorter ends of a path, without its leading folders. They serve only as suggestions,
// because two paths may end alike.
std::vector<std::string> shorter_paths(std::string_view name);

// Throws "cannot ACTION PATH" and errno's text. A disk or a server that fails gives a MachineError.
[[noreturn]] void fail_on_file(const char* action, const Path& path);

// The text of errno.
std::string system_error_text();

}  // namespace learner
