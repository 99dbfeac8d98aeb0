#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace learner {

using Path = std::filesystem::path;

// Protobuf's limit on a message, and so on every file that is read whole.
constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 1;

std::string read_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// The file as UTF-8, without a byte-order mark. UTF-16 is recognised by its mark.
std::string read_text_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// Writes beside `path`, syncs and renames, so that the file is whole or absent.
void write_file_durably(const Path& path, std::string_view bytes);

// Renames, and syncs the folder so that the new name survives a crash.
void rename_durably(const Path& from, const Path& to);

// Makes the folder of `path` if it is missing, and throws unless a file can be created there.
void prepare_to_write(const Path& path);

// Throws if a tool's output exists and --overwrite was not given.
void check_replaceable(const Path& path, bool overwrites);

// Checks and prepares a tool's output file, which must be none of its `inputs`.
void prepare_output(const Path& path, bool overwrites, std::initializer_list<Path> inputs);

// Finds a path that `naming_file` gives: from the working folder, then from that file's folder.
// Throws if neither exists; `what` is for the message, as in "the database".
Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what);

// The text of errno.
std::string system_error_text();

}  // namespace learner
