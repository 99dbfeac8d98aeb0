#include "base/files.hpp"

#include <fcntl.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"
#include "base/liveness.hpp"
#include "base/unicode.hpp"

namespace learner {
namespace {

Path temporary_name(const Path& path) {
  return fmt::format("{}{}{}", path.string(), kPartialMark, getpid());
}

// A file in examples/mnist names its neighbour "examples/mnist/net.prototxt", wherever that tree
// is.
std::vector<Path> places_of(const Path& name, const Path& naming_file) {
  std::vector<Path> places{name, naming_file.parent_path() / name};
  std::error_code error;
  const Path folder =
      std::filesystem::absolute(naming_file, error).lexically_normal().parent_path();
  if (name.has_parent_path() && folder.string().ends_with("/" + name.parent_path().string()))
    places.push_back(naming_file.parent_path() / name.filename());
  return places;
}

}  // namespace

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

std::string system_error_text() { return std::generic_category().message(errno); }

void fail_on_file(const char* action, const Path& path) {
  constexpr std::array kOutages{EIO,       ESTALE,    ENOTCONN,    ETIMEDOUT,
                                ESHUTDOWN, EHOSTDOWN, EHOSTUNREACH};
  const bool is_outage = std::ranges::count(kOutages, errno) > 0;
  const std::string reason = system_error_text();
  const std::string message = fmt::format("cannot {} {}: {}", action, path.string(), reason);
  if (is_outage) throw MachineError(message);
  throw Error(message);
}

std::string read_file(const Path& path, std::size_t max_bytes) {
  const Descriptor file(path);
  const auto check_size = [&](std::size_t size) {
    if (size > max_bytes) fail("{} exceeds the limit of {} bytes", path.string(), max_bytes);
  };
  std::string bytes;
  std::error_code no_size;  // A pipe has none.
  if (const std::size_t size = std::filesystem::file_size(path, no_size); !no_size) {
    check_size(size);
    bytes.reserve(size);
  }
  std::string chunk(std::size_t{1} << 16, '\0');
  while (true) {
    const ssize_t count = read(file.number(), chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_on_file("read", path);
    if (count > 0) bytes.append(chunk, 0, count);
    note_progress();
    check_size(bytes.size());
  }
}

std::string read_text_file(const Path& path, std::size_t max_bytes) {
  std::string bytes = read_file(path, max_bytes);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    std::optional<std::string> text = to_utf8(std::move(bytes), "UTF-16");
    if (!text) fail("{} starts as UTF-16 text but is not; save it as UTF-8", path.string());
    bytes = std::move(*text);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  // Bare carriage returns would make it one line, and a first comment would hide all the rest.
  if (bytes.find('\n') == std::string::npos) std::ranges::replace(bytes, '\r', '\n');
  return bytes;
}

DurableFile::DurableFile(Path path)
    : path_(std::move(path)),
      temporary_(temporary_name(path_)),
      file_(temporary_, O_WRONLY | O_CREAT | O_TRUNC) {
  if (!file_.is_open()) fail_to_write();
}

DurableFile::~DurableFile() { unlink(temporary_.c_str()); }

void DurableFile::fail_to_write() const {
  fail("cannot write {}: {}", path_.string(), system_error_text());
}

void DurableFile::write(std::string_view bytes) {
  if (!file_.write(bytes)) fail_to_write();
}

void DurableFile::sync() {
  if (fsync(file_.number()) != 0) fail_to_write();
}

void DurableFile::commit() {
  sync();
  rename_durably(temporary_, path_);
}

void write_file_durably(const Path& path, std::string_view bytes) {
  DurableFile file(path);
  file.write(bytes);
  file.commit();
}

void rename_durably(const Path& from, const Path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) {
    fail("cannot write {}: {}", to.string(), system_error_text());
  }
  // Some network file systems cannot sync a folder; the rename itself has succeeded.
  const Descriptor folder(folder_of(to), O_RDONLY | O_DIRECTORY);
  if (folder.is_open()) fsync(folder.number());
}

void prepare_to_write(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(folder_of(path), error);
  if (error) fail("cannot make the folder {}: {}", folder_of(path).string(), error.message());
  const Path probe = temporary_name(path);
  if (!Descriptor(probe, O_WRONLY | O_CREAT).is_open()) {
    fail("cannot write in the folder {}: {}", folder_of(path).string(), system_error_text());
  }
  unlink(probe.c_str());
}

void check_replaceable(const Path& path, bool overwrites) {
  std::error_code error;
  if (overwrites || !std::filesystem::exists(std::filesystem::symlink_status(path, error))) return;
  fail("{} already exists; choose another name, or give --overwrite to replace it", path.string());
}

void prepare_output(const Path& path, bool overwrites, std::initializer_list<Path> inputs) {
  std::error_code error;
  for (const Path& input : inputs) {
    if (std::filesystem::equivalent(path, input, error))
      fail("{} is an input; name another file to write", path.string());
  }
  if (!path.has_filename() || std::filesystem::is_directory(path, error)) {
    fail("\"{}\" is a folder; name a file to write", path.string());
  }
  check_replaceable(path, overwrites);
  prepare_to_write(path);
}

std::vector<std::string> local_spellings(const std::string& name) {
  const bool is_on_drive = name.find(":/") == 1 && std::isalpha(name[0]) != 0;
  const bool is_on_share = name.starts_with("//");
  std::vector<std::string> spellings;
  if (!is_on_drive) spellings.push_back(name);
  if (!is_on_drive && !is_on_share) return spellings;
  for (std::size_t slash = name.find('/', 2); slash < name.size() - 1;
       slash = name.find('/', slash + 1)) {
    if (name[slash + 1] != '/') spellings.push_back(name.substr(slash + 1));
  }
  return spellings;
}

std::string local_output_path(const std::string& name) {
  const std::vector<std::string> spellings = local_spellings(name);
  std::error_code error;
  for (const std::string& spelling : spellings) {
    if (std::filesystem::is_directory(folder_of(spelling), error)) return spelling;
  }
  return spellings.empty() ? "./" : spellings.back();
}

Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what) {
  if (name.empty()) fail("{} is not named", what);
  std::error_code error;
  for (const std::string& spelling : local_spellings(name)) {
    for (Path path : places_of(spelling, naming_file)) {
      if (!std::filesystem::exists(path, error)) continue;
      LOG_IF(WARNING, spelling != name) << fmt::format("Reading {} for {}", path.string(), name);
      return path;
    }
  }
  if (Path(name).is_absolute()) fail("{} \"{}\" does not exist", what, name);
  fail("{} \"{}\" does not exist in the working folder ({}) or beside {}", what, name,
       std::filesystem::current_path(error).string(), naming_file.string());
}

}  // namespace learner
