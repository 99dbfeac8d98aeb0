#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"
#include "caffe/format/blobs.hpp"

namespace learner::caffe {

// The HDF5 library may not be thread-safe, so its callers hold this mutex.
std::mutex& hdf5_turn();

// Some datasets of numbers in an HDF5 file, which is opened read-only and without a lock. Callers
// must hold hdf5_turn().
class Hdf5File : Immovable {
 public:
  Hdf5File(const Path& path, const std::vector<std::string>& datasets);
  ~Hdf5File();

  const Shape& shape(std::size_t dataset) const;
  // Appends the values at one index of the first axis.
  void read_row(std::size_t dataset, Index row, std::vector<float>& values) const;

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

bool is_hdf5(std::string_view bytes);

// An HDF5 file in memory, which can therefore be sent to other ranks, and written atomically.
// Datasets are named by their paths. It holds hdf5_turn() while it lives.
class Hdf5Image : Immovable {
 public:
  // Creates an empty file, to be filled.
  Hdf5Image();
  explicit Hdf5Image(std::string_view bytes);
  ~Hdf5Image();

  void add_group(const std::string& path);
  void add_floats(const std::string& path, const Shape& shape, std::span<const float> values);
  void add_integer(const std::string& path, int value);
  void add_text(const std::string& path, const std::string& text);
  void add_bytes(const std::string& path, std::string_view bytes);
  std::string file() const;

  // Looks only at the top level.
  bool has(const std::string& name) const;
  // The paths of all datasets below `group`, relative to it.
  std::vector<std::string> datasets(const std::string& group) const;
  Blob floats(const std::string& path) const;
  int integer(const std::string& path) const;
  std::string text(const std::string& path) const;
  std::string bytes(const std::string& path) const;

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

}  // namespace learner::caffe
