#pragma once

// Typed access to cuDNN's backend descriptors.

#include <cudnn.h>

#include <span>
#include <string>

#include "backend/cuda/libraries.hpp"
#include "base/owned.hpp"

namespace learner::backend::cuda {

void check(cudnnStatus_t status, const char* call);

class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  void set(Name name, Type type, const void* values, std::int64_t count = 1);
  void set(Name name, std::span<const std::int64_t> values);
  void set(Name name, std::int64_t value) { set(name, CUDNN_TYPE_INT64, &value); }
  void set(Name name, float value) { set(name, CUDNN_TYPE_FLOAT, &value); }
  void set(Name name, const Descriptor& value);

  void finalize();
  // False if cuDNN does not support what the descriptor asks for.
  bool try_finalize();

  // Reads up to `capacity` values, and returns how many there are.
  std::int64_t read(Name name, Type type, void* values, std::int64_t capacity) const;

 private:
  static void destroy(cudnnBackendDescriptor_t handle) {
    release_quietly([&] { LEARNER_LOADED(cudnnBackendDestroyDescriptor)(handle); });
  }

  Owned<cudnnBackendDescriptor_t, destroy> handle_;
};

}  // namespace learner::backend::cuda
