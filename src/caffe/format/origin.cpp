#include "caffe/format/origin.hpp"

namespace learner::caffe {

Origin::Origin(Path file, Lines lines, JobFiles files)
    : file_(std::move(file)),
      files_(std::move(files)),
      lines_(std::make_shared<Lines>(std::move(lines))) {}

Origin Origin::child(const std::string& field) const {
  Origin inner = *this;
  inner.prefix_ += field + ".";
  return inner;
}

std::string Origin::where(const std::string& field) const {
  std::string path = prefix_ + field;
  while (true) {
    auto found = lines_->find(path);
    if (found == lines_->end()) found = lines_->find(indexed(path, 0));
    if (found != lines_->end()) {
      return found->second == 0 ? "--set" : fmt::format("{}:{}", file_.string(), found->second);
    }
    const std::size_t parent_end = path.find_last_of(".[");
    if (parent_end == std::string::npos) return file_.string();
    path.resize(parent_end);
  }
}

Path Origin::find(const std::string& field, const std::string& name, std::string_view what) const {
  return with_context(where(field), [&] { return files_.find(name, file_, what); });
}

void Origin::mark_overridden(const std::string& field) {
  Lines lines = *lines_;
  std::erase_if(lines, [&](const auto& entry) {
    return entry.first.substr(0, entry.first.find_first_of(".[")) == field;
  });
  lines[field] = 0;
  lines_ = std::make_shared<Lines>(std::move(lines));
}

std::string indexed(const std::string& field, int index) {
  return fmt::format("{}[{}]", field, index);
}

}  // namespace learner::caffe
