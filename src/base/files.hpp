#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace learner {

using Path = std::filesystem::path;

// Protobuf's limit on a message, and so on every file that is read whole.
constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 1;

std::string read_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// The file as UTF-8, without a byte-order mark. UTF-16 is recognised by its mark.
std::string read_text_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

Path folder_of(const Path& path);

// A DurableFile's name has this and a number at its end until it is committed.
constexpr std::string_view kPartialMark = ".partial-";

// A file that is whole or absent: it is written beside its path, synced and then renamed.
class DurableFile : Immovable {
 public:
  explicit DurableFile(Path path);
  // Removes what was written, unless it was committed.
  ~DurableFile();

  void write(std::string_view bytes);
  // Puts all on the disk, after which `commit` needs no more room there.
  void sync();
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  const Path path_, temporary_;
  const Descriptor file_;
};

void write_file_durably(const Path& path, std::string_view bytes);

// Renames, and syncs the folder so that the new name survives a crash.
void rename_durably(const Path& from, const Path& to);

// Makes the folder of `path` if it is missing, and throws unless a file can be created there.
void prepare_to_write(const Path& path);

// Throws if a tool's output exists and --overwrite was not given.
void check_replaceable(const Path& path, bool overwrites);

// Checks and prepares a tool's output file, which must be none of its `inputs`.
void prepare_output(const Path& path, bool overwrites, std::initializer_list<Path> inputs);

// The name itself, or for one on a Windows drive or share, its ever shorter ends.
std::vector<std::string> local_spellings(const std::string& name);

// For something to write: the first of those whose folder exists.
std::string local_output_path(const std::string& name);

// Finds a path that `naming_file` gives: from the working folder, then from that file's folder,
// and then beside that file, if its folder's path ends as the name's folders do.
// Throws if neither exists; `what` is for the message, as in "the database".
Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what);

// Throws "cannot ACTION PATH" and errno's text. A disk or a server that fails gives a MachineError.
[[noreturn]] void fail_on_file(const char* action, const Path& path);

// The text of errno.
std::string system_error_text();

}  // namespace learner
