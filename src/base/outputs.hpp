#pragma once

#include <memory>
#include <string_view>

#include "base/files.hpp"

namespace learner::inline base {

// Every file that a program writes goes through here, so that none takes the place of an input of
// the same run, a database, a device or a FIFO.

// Called for each file that is opened for reading. Throws if it is a prepared output.
void note_input(const Path& path);
bool is_input(const Path& path);

// What becomes of a file that has the output's name.
enum class Existing {
  refused,   // The user must give --overwrite.
  replaced,  // Unless the run reads it.
  renewed,   // It is the run's own record or snapshot, which it may have read.
};

inline Existing existing_unless(bool overwrites) {
  return overwrites ? Existing::replaced : Existing::refused;
}

// Before the work: throws unless the file can be written, and makes its folder.
void prepare_output(const Path& path, Existing existing = Existing::replaced);

// An OutputFile's name has this and a number at its end until it is committed.
constexpr std::string_view kPartialMark = ".partial-";

// A file that is whole or absent: it is written beside its path, synced and then renamed. A link
// is followed, and a FIFO, a character device or standard output is written to as it is.
class OutputFile : Immovable {
 public:
  explicit OutputFile(const Path& path, Existing existing = Existing::replaced);
  // Removes what was written, unless it was committed.
  ~OutputFile();

  void write(std::string_view bytes);
  // Puts all on the disk, after which `commit` needs no more room there.
  void sync();
  void commit();

 private:
  const Path path_;
  const Existing existing_;
  const Path temporary_;  // Empty for a stream.
  const Descriptor file_;
};

void write_output(const Path& path, std::string_view bytes, Existing existing = Existing::replaced);

// Adds whole records to a run's own file, or else throws and leaves it as it was.
void append_to_output(const Path& path, std::string_view bytes);

// Renames, and syncs the folder so that the new name survives a crash.
void rename_durably(const Path& from, const Path& to);

// Makes the folder of `path` if it is missing, and throws unless a file can be created there.
void prepare_folder_of(const Path& path);

// Throws if a tool's output exists and --overwrite was not given.
void check_replaceable(const Path& path, bool overwrites);

// The first of NAME1, NAME2 and so on that does not exist.
Path first_free_name(const std::string& start);

// First in `main`. A standard stream that is closed would give its number to the next file, and so
// the log to a snapshot. Using it still fails.
void reserve_standard_streams();

// Last in `main`. Throws if standard output has lost anything.
void finish_standard_output();

// A file that one process at a time holds. The system frees it if that process dies.
class FileLock : Immovable {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}
  // Removes the file, if it is held. So does an abort.
  ~FileLock();

  // False while another process holds it. On a file system without locks it warns, and succeeds.
  bool try_lock();
  // Not once the file has been moved or removed.
  bool is_held() const;

  // "process 12 on host a", as the holder wrote it.
  std::string holder() const;

 private:
  const Path path_;
  std::shared_ptr<const Descriptor> file_;
};

}  // namespace learner::inline base
