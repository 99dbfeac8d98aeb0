#include "backend/cuda/libraries.hpp"

#include <cublas_v2.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <nccl.h>

#include "backend/cuda/cuda.hpp"
#include "base/error.hpp"

namespace learner::backend::cuda {
namespace {

struct Library {
  const char* prefix;
  int major;
  const char* folder;  // Of the copy that the program was built with.
};

constexpr Library kCublas{"cublas", CUBLAS_VER_MAJOR, LEARNER_CUBLAS_FOLDER};
constexpr Library kCudnn{"cudnn", CUDNN_MAJOR, LEARNER_CUDNN_FOLDER};
constexpr Library kNccl{"nccl", NCCL_MAJOR, LEARNER_NCCL_FOLDER};

// It stays open until the process ends.
void* open_library(const Library& library) {
  const std::string file = fmt::format("lib{}.so.{}", library.prefix, library.major);
  for (const std::string& path : {fmt::format("{}/{}", library.folder, file), file}) {
    if (void* handle = dlopen(path.c_str(), RTLD_LAZY)) return handle;
  }
  fail("{} cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH", file,
       dlerror());
}

}  // namespace

void* find_function(const std::string& name) {
  for (const Library& library : {kCublas, kCudnn, kNccl}) {
    if (!name.starts_with(library.prefix)) continue;
    if (void* function = dlsym(open_library(library), name.c_str())) return function;
  }
  fail(
      "the installed NVIDIA libraries lack {}; `learner --version` shows the versions that learner "
      "was built for",
      name);
}

std::string missing_library() {
  try {
    open_library(kCublas);
    if (const std::size_t found = LEARNER_LOADED(cudnnGetVersion)(); found < LEARNER_LEAST_CUDNN)
      fail("the installed cuDNN is version {}, but version {} or later is needed", found,
           LEARNER_LEAST_CUDNN);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

int nccl_version() {
  int found = 0;
  LEARNER_LOADED(ncclGetVersion)(&found);
  if (found < LEARNER_LEAST_NCCL)
    fail("the installed NCCL is version {}, but a job with several ranks needs {} or later", found,
         LEARNER_LEAST_NCCL);
  return found;
}

std::string library_versions() {
  return fmt::format("{}.{}, cuBLAS {}.{}, cuDNN {}.{}.{}, NCCL {}.{}.{}", CUDART_VERSION / 1000,
                     CUDART_VERSION % 1000 / 10, CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUDNN_MAJOR,
                     CUDNN_MINOR, CUDNN_PATCHLEVEL, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
}

}  // namespace learner::backend::cuda
