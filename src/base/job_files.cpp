#include "base/job_files.hpp"

namespace learner {

std::string JobFiles::read(const Path& path) const {
  return ask_([&] { return read_file(path); });
}

std::string JobFiles::read_text(const Path& path, const Encoding& encoding,
                                std::size_t max_bytes) const {
  return ask_([&] { return read_text_file(path, encoding, max_bytes); });
}

bool JobFiles::has_file(const Path& path) const {
  std::error_code error;
  return ask_([&] { return std::filesystem::is_regular_file(path, error) ? "yes" : "no"; }) ==
         "yes";
}

Path JobFiles::find(const std::string& name, const Path& naming_file, std::string_view what) const {
  return ask_([&] { return find_named_path(name, naming_file, what).string(); });
}

}  // namespace learner
