#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner {

// The library may be built without locks of its own, so its users take turns.
std::mutex& hdf5_turn();

// Some datasets of numbers in an HDF5 file, which is opened read-only and without a lock. Callers
// must hold the turn.
class Hdf5File : Immovable {
 public:
  Hdf5File(const Path& path, const std::vector<std::string>& datasets);
  ~Hdf5File();

  const Shape& shape(std::size_t dataset) const;
  // Appends one index of the first axis.
  void read_row(std::size_t dataset, Index row, std::vector<float>& values) const;

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

}  // namespace learner
