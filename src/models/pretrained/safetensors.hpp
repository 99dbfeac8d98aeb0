#pragma once

#include <map>
#include <string>

#include "base/files.hpp"
#include "caffe/format/blobs.hpp"

namespace learner::models {

// A .safetensors file: the length of a JSON header, that header, and the tensors' bytes.
class Safetensors {
 public:
  struct Entry {
    std::string type;
    Shape shape;
    std::size_t offset, bytes;
  };

  // Reads and checks the header.
  explicit Safetensors(const Path& path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  // Throws unless the tensor has finite floating-point values.
  caffe::Blob read(const std::string& name) const;

 private:
  const Descriptor file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace learner::models
