// The CUDA runtime's devices, memory and launches.

#include <cstring>
#include <map>
#include <utility>

#include "simulator/grid.hpp"
#include "simulator/streams.hpp"

namespace learner::simulator {
namespace {

// One end of a copy.
class Place {
 public:
  Place(const void* address, std::size_t bytes, const Stream& stream, const char* what)
      : address_(address), bytes_(bytes), gpu_(&stream.gpu), what_(what) {
    reach();
  }

  bool is_on_device() const { return is_on_device_; }
  bool is_pageable() const { return is_pageable_; }

  // It is checked again when the copy runs, by when the memory may have been freed.
  void* reach() const {
    if (is_on_device_) return gpu_->reach(address_, bytes_, 1, kCall, what_);
    require(is_pageable_ || is_pinned(address_, bytes_, kCall), kCall, "{} has been freed", what_);
    return const_cast<void*>(address_);
  }

 private:
  static constexpr const char* kCall = "cudaMemcpyAsync";

  const void* address_;
  std::size_t bytes_;
  const Gpu* gpu_;
  const char* what_;
  bool is_on_device_ = owner_of(address_) != nullptr;
  bool is_pageable_ = !is_on_device_ && !is_pinned(address_, bytes_, kCall);
};

cudaMemcpyKind kind_of(const Place& to, const Place& from) {
  if (from.is_on_device())
    return to.is_on_device() ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to.is_on_device() ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

// Freeing waits for all that the GPU has to do.
void wait_before_freeing(std::string_view call) {
  check_is_safe_in_capture(call);
  finish(unfinished());
}

// The names of kernels, by the addresses of their stubs on the host.
std::map<const void*, std::string>& kernel_names() {
  static std::map<const void*, std::string> names;
  return names;
}

struct CallConfiguration {
  dim3 grid, block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};
thread_local CallConfiguration configured;

thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "no error";
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (visible_gpus() == 0) return last_error = cudaErrorNoDevice;
  *count = visible_gpus();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  require(ordinal >= 0 && ordinal < visible_gpus(), __func__, "there is no GPU {}", ordinal);
  choose_gpu(ordinal);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current_ordinal(__func__);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  require(ordinal >= 0 && ordinal < visible_gpus(), __func__, "there is no GPU {}", ordinal);
  const GpuModel& model = gpu_model();
  *properties = {};
  model.name.copy(properties->name, sizeof(properties->name) - 1);
  properties->major = model.capability / 10;
  properties->minor = model.capability % 10;
  properties->multiProcessorCount = model.multiprocessors;
  properties->totalGlobalMem = model.memory_bytes;
  properties->pciBusID = 0x80 + number_on_host(ordinal);
  fmt::format_to_n(properties->uuid.bytes, sizeof(properties->uuid), "{:016x}",
                   identity_of(number_on_host(ordinal)));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const auto turn = enter();
  *free = current_gpu(__func__).free_bytes();
  *total = gpu_model().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** made, std::size_t bytes) {
  const auto turn = enter();
  check_is_safe_in_capture(__func__);
  *made = bytes > 0 ? current_gpu(__func__).allocate(bytes) : nullptr;
  return bytes > 0 && *made == nullptr ? last_error = cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const auto turn = enter();
  wait_before_freeing(__func__);
  if (address == nullptr) return cudaSuccess;
  Gpu* owner = owner_of(address);
  require(owner != nullptr, __func__, "{} is not in device memory", address);
  owner->free(address, __func__);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** made, std::size_t bytes) {
  const auto turn = enter();
  check_is_safe_in_capture(__func__);
  current_gpu(__func__);
  *made = bytes > 0 ? allocate_pinned(bytes) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const auto turn = enter();
  wait_before_freeing(__func__);
  if (address != nullptr) free_pinned(address, __func__);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t on) {
  const auto turn = enter();
  Stream& stream = own_stream(on, __func__);
  const auto reach = [=, &gpu = stream.gpu, call = __func__] {
    return gpu.reach(to, bytes, 1, call, "the destination");
  };
  reach();
  stream.run_later(__func__, [=] { std::memset(reach(), value, bytes); });
  return cudaSuccess;
}

// Pageable memory is read, or written, before the call returns.
cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t on) {
  const auto turn = enter();
  Stream& stream = own_stream(on, __func__);
  const Place to(destination, bytes, stream, "the destination");
  const Place from(source, bytes, stream, "the source");
  require(kind == cudaMemcpyDefault || kind == kind_of(to, from), __func__,
          "the direction does not match the addresses");
  require(!overlap(destination, bytes, source, bytes), __func__, "the two ranges overlap");
  require(!stream.is_capturing() || !(to.is_pageable() || from.is_pageable()), __func__,
          "a copy of pageable memory is captured");
  if (from.is_pageable()) {
    stream.run_later(__func__, [to, staged = std::string(static_cast<const char*>(source), bytes)] {
      staged.copy(static_cast<char*>(to.reach()), staged.size());
    });
  } else {
    stream.run_later(__func__, [=] { std::memcpy(to.reach(), from.reach(), bytes); });
  }
  if (to.is_pageable()) finish(stream.frontier.tasks);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t on) {
  const auto turn = enter();
  Stream& stream = own_stream(on, __func__);
  const auto named = kernel_names().find(function);
  require(named != kernel_names().end(), __func__, "{} is no kernel", function);
  require(shared_bytes == 0, __func__, "dynamic shared memory is not simulated");
  stream.run_later(__func__, prepare_grid(named->second, {grid.x, grid.y, grid.z},
                                          {block.x, block.y, block.z}, arguments, stream.gpu));
  return cudaSuccess;
}

// What the code that nvcc writes for the host calls. crt/host_runtime.h declares them.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }

void __cudaRegisterFunction(void** /*binary*/, const char* stub, char* /*function*/,
                            const char* name, int /*thread_limit*/, uint3* /*thread*/,
                            uint3* /*block*/, dim3* /*block_size*/, dim3* /*grid_size*/,
                            int* /*warp_size*/) {
  kernel_names()[stub] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  configured = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       void* stream) {
  *grid = configured.grid;
  *block = configured.block;
  *shared_bytes = configured.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = configured.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace learner::simulator
