#include "base/outputs.hpp"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace learner {
inline namespace base {
namespace {

namespace fs = std::filesystem;

// The time distinguishes a file from a later one that reuses its inode number.
using FileId = std::tuple<dev_t, ino_t, time_t, decltype(timespec::tv_nsec)>;

std::optional<FileId> id_of(const Path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId{status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

struct Ledger {
  // Outputs are prepared before a data set's many files are read.
  static constexpr std::size_t kMostInputs = 1 << 14;

  std::mutex mutex;
  std::set<FileId> inputs, outputs;
};

Ledger& ledger() {
  // Never destroyed, because a thread may still read while the process ends.
  static Ledger& all = *new Ledger;
  return all;
}

[[noreturn]] void refuse_input(const Path& path) {
  fail<DataError>("{} is also an input; choose another output file", path.string());
}

bool is_standard_stream(const Path& path) {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return false;
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat opened {};
    if (fstat(number, &opened) == 0 && opened.st_dev == named.st_dev &&
        opened.st_ino == named.st_ino)
      return true;
  }
  return false;
}

bool is_stream(const Path& path) {
  std::error_code absent;
  return fs::is_fifo(path, absent) || fs::is_character_file(path, absent) ||
         is_standard_stream(path);
}

// Follows the links at the end of the path.
Path destination(Path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

bool is_lmdb(const Path& file) {
  constexpr std::string_view kMark = "\xde\xc0\xef\xbe";
  std::array<char, 20> head{};
  std::ifstream(file, std::ios::binary).read(head.data(), head.size());
  return std::string_view(head.data(), head.size()).ends_with(kMark);
}

bool is_part_of_database(const Path& file) {
  std::error_code absent;
  const std::string name = file.filename();
  if (fs::exists(folder_of(file) / "data.mdb", absent) &&
      (name.ends_with(".mdb") || name == "info.prototxt" || name == "labels.txt"))
    return true;
  if (fs::exists(folder_of(file) / "CURRENT", absent) &&
      (name == "CURRENT" || name.starts_with("MANIFEST-") || name.ends_with(".ldb") ||
       name.ends_with(".sst") || (name.starts_with("0") && name.ends_with(".log"))))
    return true;
  return fs::is_regular_file(file, absent) && is_lmdb(file);
}

void check_not_input(const Path& path, Existing existing) {
  const std::optional<FileId> id = id_of(path);
  if (!id || existing == Existing::renewed) return;
  const std::lock_guard lock(ledger().mutex);
  if (ledger().inputs.contains(*id)) refuse_input(path);
  ledger().outputs.insert(*id);
}

void check_target(const Path& path, Existing existing) {
  std::error_code absent;
  if (!path.has_filename() || fs::is_directory(path, absent))
    fail("\"{}\" is a folder; give the name of an output file", path.string());
  check_not_input(path, existing);
  if (is_stream(path)) return;
  if (fs::exists(path, absent) && !fs::is_regular_file(path, absent))
    fail("{} is a disk or a socket; give the name of an output file", path.string());
  if (is_part_of_database(destination(path)))
    fail("{} is part of a database; choose another output file", path.string());
  check_replaceable(path, existing != Existing::refused);
}

Path temporary_name(const Path& path) {
  return fmt::format("{}{}{}", path.string(), kPartialMark, getpid());
}

Path checked_temporary(const Path& path, Existing existing) {
  check_target(path, existing);
  return is_stream(path) ? Path() : temporary_name(destination(path));
}

[[noreturn]] void refuse_write(const Path& path) {
  fail("cannot write {}: {}", path.string(), system_error_text());
}

bool has_name(const Descriptor& file, const Path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.number(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace

void note_input(const Path& path) {
  const std::optional<FileId> id = id_of(path);
  if (!id) return;
  const std::lock_guard lock(ledger().mutex);
  const bool is_output = ledger().outputs.contains(*id);
  // The reader may recover from the error, so the writer must detect it too.
  if (is_output || ledger().inputs.size() < Ledger::kMostInputs) ledger().inputs.insert(*id);
  if (is_output) refuse_input(path);
}

bool is_input(const Path& path) {
  const std::optional<FileId> id = id_of(path);
  const std::lock_guard lock(ledger().mutex);
  return id && ledger().inputs.contains(*id);
}

void prepare_output(const Path& path, Existing existing) {
  check_target(path, existing);
  if (!is_stream(path)) prepare_folder_of(destination(path));
}

OutputFile::OutputFile(const Path& path, Existing existing)
    : path_(path),
      existing_(existing),
      temporary_(checked_temporary(path, existing)),
      file_(temporary_.empty() ? path : temporary_,
            temporary_.empty() ? O_WRONLY | O_APPEND : O_WRONLY | O_CREAT | O_TRUNC) {
  if (!file_.is_open()) refuse_write(path_);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (!file_.write(bytes)) refuse_write(path_);
}

void OutputFile::sync() {
  if (!temporary_.empty() && fsync(file_.number()) != 0) refuse_write(path_);
}

void OutputFile::commit() {
  if (temporary_.empty()) return;
  sync();
  check_not_input(path_, existing_);
  rename_durably(temporary_, destination(path_));
}

void write_output(const Path& path, std::string_view bytes, Existing existing) {
  OutputFile file(path, existing);
  file.write(bytes);
  file.commit();
}

// Closing the file lets other hosts of a network file system see it.
void append_to_output(const Path& path, std::string_view bytes) {
  const Descriptor file(path, O_WRONLY | O_APPEND | O_CREAT);
  if (!file.is_open()) refuse_write(path);
  const off_t size = lseek(file.number(), 0, SEEK_END);
  if (file.write(bytes)) return;
  const int cause = errno;
  std::ignore = ftruncate(file.number(), size);
  errno = cause;
  refuse_write(path);
}

void rename_durably(const Path& from, const Path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) refuse_write(to);
  // Some network file systems cannot sync a folder; the rename itself has succeeded.
  const Descriptor folder(folder_of(to), O_RDONLY | O_DIRECTORY);
  if (folder.is_open()) fsync(folder.number());
}

void prepare_folder_of(const Path& path) {
  std::error_code error;
  if (is_on_windows_drive(path.string()) && !fs::exists(*path.begin(), error))
    fail("\"{}\" is on a Windows drive; give a path on this machine", path.string());
  fs::create_directories(folder_of(path), error);
  if (error) fail("cannot make the folder {}: {}", folder_of(path).string(), error.message());
  const Path probe = temporary_name(path);
  if (!Descriptor(probe, O_WRONLY | O_CREAT).is_open())
    fail("cannot write in the folder {}: {}", folder_of(path).string(), system_error_text());
  unlink(probe.c_str());
}

void check_replaceable(const Path& path, bool overwrites) {
  std::error_code error;
  if (overwrites || !fs::exists(fs::symlink_status(path, error))) return;
  fail("{} already exists; choose another name, or give --overwrite to replace it", path.string());
}

Path first_free_name(const std::string& start) {
  std::error_code absent;
  for (int number = 1;; ++number) {
    Path name = start + std::to_string(number);
    if (!fs::exists(fs::symlink_status(name, absent))) return name;
  }
}

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // A new descriptor has the lowest free number.
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", number == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

void finish_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) refuse_write("to standard output");
}

bool FileLock::is_held() const { return file_ && has_name(*file_, path_); }

FileLock::~FileLock() {
  if (is_held()) unlink(path_.c_str());
}

bool FileLock::try_lock() {
  const auto file = std::make_shared<const Descriptor>(path_, O_RDWR | O_CREAT);
  if (!file->is_open()) fail_on_file("write", path_);
  const int refusal = flock(file->number(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // The last holder may have removed the file since it was opened.
  if (refusal == EWOULDBLOCK || !has_name(*file, path_)) return false;
  file_ = file;
  on_abort([held = std::weak_ptr(file_), path = path_] {
    if (const auto still = held.lock(); still && has_name(*still, path)) unlink(path.c_str());
  });
  LOG_IF(WARNING, refusal != 0) << fmt::format(
      "The file system cannot lock {}, so a second job could write to the same files",
      path_.string());
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // Only for messages, so a full disk does not matter.
  if (ftruncate(file_->number(), 0) == 0)
    file_->write(fmt::format("process {} on host {}\n", getpid(), host.data()));
  return true;
}

std::string FileLock::holder() const {
  std::string line;
  std::getline(std::ifstream(path_), line);
  return line.empty() ? "another process" : printable(line.substr(0, 300));
}

}  // namespace base
}  // namespace learner
