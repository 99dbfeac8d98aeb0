#pragma once

#include <functional>
#include <string>

#include "base/files.hpp"
#include "base/text_file.hpp"

namespace learner {

// Where a job's solver, nets, mean, weights and snapshot come from: by default this host's disks.
class JobFiles {
 public:
  // Has the process that holds the files do `look`, and gives the answer to this one.
  using Look = std::function<std::string()>;
  using Ask = std::function<std::string(const Look& look)>;

  JobFiles() = default;
  explicit JobFiles(Ask ask) : ask_(std::move(ask)) {}

  // For work that one process can do for the whole job.
  std::string once(const Look& look) const { return ask_(look); }

  std::string read(const Path& path) const;
  std::string read_text(const Path& path, const Encoding& encoding,
                        std::size_t max_bytes = kMaxFileBytes) const;
  bool has_file(const Path& path) const;
  // As find_named_path.
  Path find(const std::string& name, const Path& naming_file, std::string_view what) const;

 private:
  Ask ask_ = [](const Look& look) { return look(); };
};

}  // namespace learner
