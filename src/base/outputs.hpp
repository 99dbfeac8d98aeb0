#pragma once

#include <memory>
#include <string_view>

#include "base/files.hpp"

namespace learner {
inline namespace base {

// Every file that a program writes goes through here, so that no output overwrites an input of the
// same run, a database, a device or a FIFO.

// Called for each file that is opened for reading. Throws if it is a prepared output.
void note_input(const Path& path);
bool is_input(const Path& path);

// What happens to an existing file with the output's name.
enum class Existing {
  refused,   // The user must give --overwrite.
  replaced,  // Unless the run reads it.
  // It is the run's own record or snapshot, so it is replaced even if the run has read it.
  renewed,
};

inline Existing existing_unless(bool overwrites) {
  return overwrites ? Existing::replaced : Existing::refused;
}

// Call before the work starts. Makes the file's folder, and throws unless the file can be written.
void prepare_output(const Path& path, Existing existing = Existing::replaced);

// Until an OutputFile is committed, its name ends in this mark and a number.
constexpr std::string_view kPartialMark = ".partial-";

// A file that is written atomically: it is written under a temporary name, synced and then renamed.
// A link is followed, and a FIFO, a character device or standard output is written to directly.
class OutputFile : Immovable {
 public:
  explicit OutputFile(const Path& path, Existing existing = Existing::replaced);
  // Removes what was written, unless it was committed.
  ~OutputFile();

  void write(std::string_view bytes);
  // Flushes everything to the disk, so that `commit` needs no more space.
  void sync();
  void commit();

 private:
  const Path path_;
  const Existing existing_;
  const Path temporary_;  // Empty for a stream.
  const Descriptor file_;
};

void write_output(const Path& path, std::string_view bytes, Existing existing = Existing::replaced);

// Appends complete records to one of the run's own files. On failure, it throws and leaves the file
// unchanged.
void append_to_output(const Path& path, std::string_view bytes);

// Renames, and syncs the folder so that the new name survives a crash.
void rename_durably(const Path& from, const Path& to);

// Makes the folder of `path` if it is missing, and throws unless a file can be created there.
void prepare_folder_of(const Path& path);

// Throws if a tool's output exists and --overwrite was not given.
void check_replaceable(const Path& path, bool overwrites);

// The first of NAME1, NAME2 and so on that does not exist.
Path first_free_name(const std::string& start);

// Call first in `main`. The descriptor of a closed standard stream would be reused by the next
// file, so the log could end up in a snapshot. Using such a stream still fails.
void reserve_standard_streams();

// Call last in `main`. Throws if any write to standard output has failed.
void finish_standard_output();

// A lock file that one process at a time can hold. The system releases it if that process dies.
class FileLock : Immovable {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}
  // Removes the file if the lock is held. An abort removes it too.
  ~FileLock();

  // False while another process holds it. On a file system without locks it warns, and succeeds.
  bool try_lock();
  // False once the file has been moved or removed.
  bool is_held() const;

  // "process 12 on host a", as the holder wrote it.
  std::string holder() const;

 private:
  const Path path_;
  std::shared_ptr<const Descriptor> file_;
};

}  // namespace base
}  // namespace learner
