// The linker sends the program's calls of dlopen and dlsym here.

#include "simulator/libraries.hpp"

#include <string_view>

#include "simulator/rules.hpp"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* __real_dlopen(const char* path, int flags);
extern "C" void* __real_dlsym(void* library, const char* name);

namespace learner::simulator {
namespace {

void* real_cudnn = nullptr;

// Its address is the handle of all three libraries.
Functions& stand_ins() {
  static Functions& all = *[] {
    auto* functions = new Functions(cublas_functions());
    functions->merge(cudnn_functions());
    functions->merge(nccl_functions());
    return functions;
  }();
  return all;
}

}  // namespace

void* real_cudnn_function(const char* name) { return __real_dlsym(real_cudnn, name); }

extern "C" void* __wrap_dlopen(const char* path, int flags) {
  const auto names = [&](std::string_view library) {
    return path != nullptr && std::string_view(path).find(library) != std::string_view::npos;
  };
  if (names("libcublas.so") || names("libnccl.so")) return &stand_ins();
  void* library = __real_dlopen(path, flags);
  if (library == nullptr || !names("libcudnn.so")) return library;
  real_cudnn = library;
  return &stand_ins();
}

extern "C" void* __wrap_dlsym(void* library, const char* name) {
  if (library != &stand_ins()) return __real_dlsym(library, name);
  const auto found = stand_ins().find(name);
  require(found != stand_ins().end(), name, "it is not simulated");
  return found->second;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace learner::simulator
