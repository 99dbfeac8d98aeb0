// Preloaded into a rank, it prints the thread mode that Open MPI asks of UCX.

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>

// The start of ucp_worker_params_t.
struct WorkerParameters {
  std::uint64_t field_mask;
  int thread_mode;
};

extern "C" int ucp_worker_create(void* context, const WorkerParameters* parameters, void* worker) {
  std::printf("thread mode %s\n",
              std::array{"single", "serialized", "multi"}.at(parameters->thread_mode));
  void* real = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_create");
  return reinterpret_cast<decltype(&ucp_worker_create)>(real)(context, parameters, worker);
}
