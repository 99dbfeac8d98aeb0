#include "backend/cuda/cudnn_backend.hpp"

#include "backend/cuda/libraries.hpp"
#include "base/error.hpp"

namespace learner::backend::cuda {

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("{} failed: {}", call, LEARNER_LOADED(cudnnGetErrorString)(status));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(LEARNER_LOADED(cudnnBackendCreateDescriptor)(kind, &handle),
        "cudnnBackendCreateDescriptor");
  handle_.reset(handle);
}

void Descriptor::set(Name name, Type type, const void* values, std::int64_t count) {
  check(LEARNER_LOADED(cudnnBackendSetAttribute)(get(), name, type, count, values),
        "cudnnBackendSetAttribute");
}

void Descriptor::set(Name name, std::span<const std::int64_t> values) {
  set(name, CUDNN_TYPE_INT64, values.data(), std::ssize(values));
}

void Descriptor::set(Name name, const Descriptor& value) {
  cudnnBackendDescriptor_t handle = value.get();
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &handle);
}

void Descriptor::finalize() {
  check(LEARNER_LOADED(cudnnBackendFinalize)(get()), "cudnnBackendFinalize");
}

bool Descriptor::try_finalize() {
  return LEARNER_LOADED(cudnnBackendFinalize)(get()) == CUDNN_STATUS_SUCCESS;
}

std::int64_t Descriptor::read(Name name, Type type, void* values, std::int64_t capacity) const {
  std::int64_t count = 0;
  check(LEARNER_LOADED(cudnnBackendGetAttribute)(get(), name, type, capacity, &count, values),
        "cudnnBackendGetAttribute");
  return count;
}

}  // namespace learner::backend::cuda
