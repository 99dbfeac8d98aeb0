#pragma once

#include <vector>

#include "base/files.hpp"
#include "base/shape.hpp"

namespace learner::caffe {

// An array of numbers in a .npy file, read a row at a time. Any thread may read.
class NumpyFile {
 public:
  // Errors about the file's content do not include its name.
  explicit NumpyFile(const Path& path);

  const Shape& shape() const { return shape_; }

  // Appends the row's values, and throws if one is not finite.
  void read_row(Index row, std::vector<float>& values) const;

  std::string row_bytes(Index row) const { return file_.read(offset_of(row), row_size_); }
  void prefetch(Index row) const { file_.prefetch(offset_of(row), row_size_); }

 private:
  using Convert = void (*)(const std::string& bytes, std::vector<float>& values);

  std::size_t offset_of(Index row) const { return start_ + row * row_size_; }
  void read_header(const std::string& header);

  std::string name_;
  Descriptor file_;
  Shape shape_;
  Convert convert_ = nullptr;
  std::size_t start_ = 0, value_size_ = 0, row_size_ = 0;
  bool is_big_endian_ = false;
};

}  // namespace learner::caffe
