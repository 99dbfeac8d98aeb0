#include "cuda/libraries.hpp"

#include <cublas_v2.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <nccl.h>

#include <array>

#include "base/error.hpp"
#include "cuda/cuda.hpp"

namespace learner::cuda {
namespace {

struct Library {
  const char* prefix;
  int major;
};

constexpr std::array<Library, 3> kLibraries{
    {{"cublas", CUBLAS_VER_MAJOR}, {"cudnn", CUDNN_MAJOR}, {"nccl", NCCL_MAJOR}}};

// The system's search comes first. A library stays open until the process ends.
void* open_library(const Library& library) {
  const std::string file = fmt::format("lib{}.so.{}", library.prefix, library.major);
  if (void* handle = dlopen(file.c_str(), RTLD_LAZY)) return handle;
  const std::string reason = dlerror();
  if (void* handle = dlopen((LEARNER_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_LAZY))
    return handle;
  fail("{} cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH", file, reason);
}

}  // namespace

void* find_function(const std::string& name) {
  for (const Library& library : kLibraries) {
    if (!name.starts_with(library.prefix)) continue;
    if (void* function = dlsym(open_library(library), name.c_str())) return function;
  }
  fail("the installed NVIDIA libraries lack {}; `learner --version` shows which it was built for",
       name);
}

std::string missing_library() {
  try {
    for (const Library& library : kLibraries) open_library(library);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string library_versions() {
  return fmt::format("{}.{}, cuBLAS {}.{}, cuDNN {}.{}.{}, NCCL {}.{}.{}", CUDART_VERSION / 1000,
                     CUDART_VERSION % 1000 / 10, CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUDNN_MAJOR,
                     CUDNN_MINOR, CUDNN_PATCHLEVEL, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
}

}  // namespace learner::cuda
