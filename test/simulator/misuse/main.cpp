// Small programs that use a GPU rightly, or else with one mistake: simulator_misuse NAME
// right|wrong The status is 0 if the result is right. test_simulator.py says what each mistake must
// lead to.

#include <nccl.h>

#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "backend/cuda/blas.hpp"
#include "backend/cuda/convolution.hpp"
#include "distributed/comm/world.hpp"
#include "kernels.hpp"

namespace learner {
namespace {

constexpr int kValues = 64;

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  return stream;
}

float* allocate(std::size_t values) {
  void* memory = nullptr;
  cudaMalloc(&memory, values * sizeof(float));
  return static_cast<float*>(memory);
}

void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event, 0);
}

void await(ncclComm_t communicator) {
  for (ncclResult_t state = ncclInProgress; state == ncclInProgress;)
    LEARNER_LOADED(ncclCommGetAsyncError)(communicator, &state);
}

// Its values start as ones.
struct Trial {
  Trial(distributed::World& world, bool is_wrong) : world(world), is_wrong(is_wrong) {
    cudaSetDevice(world.rank());
    stream = make_stream();
    values = allocate(kValues);
    cudaMemsetAsync(values, 0, kValues * sizeof(float), stream);
    add(stream, kValues, values);
  }

  float read(const float* from) const {
    float value = 0;
    cudaMemcpyAsync(&value, from, sizeof(value), cudaMemcpyDefault, stream);
    return value;
  }

  void run_as_graph(const std::function<void()>& work) const {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    work();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t launchable = nullptr;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&launchable, graph, 0);
    for (int i = 0; i < 2; ++i) cudaGraphLaunch(launchable, stream);
  }

  ncclComm_t connect() const {
    ncclUniqueId id{};
    LEARNER_LOADED(ncclGetUniqueId)(&id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t made = nullptr;
    LEARNER_LOADED(ncclCommInitRankConfig)
    (&made, world.size(), world.from_root(id), world.rank(), &config);
    await(made);
    return made;
  }

  void sum(ncclComm_t communicator, std::size_t count, bool awaits = true) const {
    LEARNER_LOADED(ncclAllReduce)(values, values, count, ncclFloat, ncclSum, communicator, stream);
    if (awaits) await(communicator);
  }

  distributed::World& world;
  const bool is_wrong;
  cudaStream_t stream;
  float* values;
};

bool multiply(Trial& t) {
  cublasHandle_t handle = nullptr;
  LEARNER_LOADED(cublasCreate)(&handle);
  LEARNER_LOADED(cublasSetStream)(handle, t.stream);
  const std::vector<float> matrix{1, 2, 3, 4, 5, 6};  // Three rows of (1 4), (2 5) and (3 6).
  cudaMemcpyAsync(t.values, matrix.data(), 6 * sizeof(float), cudaMemcpyDefault, t.stream);
  const float one = 1;
  const float zero = 0;
  const auto gemm =
      reinterpret_cast<backend::cuda::Gemm>(backend::cuda::find_function("cublasGemmEx"));
  gemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 3, 1, 2, &one, t.values, CUDA_R_32F, t.is_wrong ? 2 : 3,
       t.values + 8, CUDA_R_32F, 2, &zero, t.values + 16, CUDA_R_32F, 3, CUBLAS_COMPUTE_32F,
       CUBLAS_GEMM_DEFAULT);
  return t.read(t.values + 17) == 7;
}

// Tensor cores need a padded copy of its three channels.
bool convolve(Trial& t) {
  cudnnHandle_t handle = nullptr;
  LEARNER_LOADED(cudnnCreate)(&handle);
  LEARNER_LOADED(cudnnSetStream)(handle, t.stream);
  const ops::Convolution::Params form{
      {}, {8, 3, 32, 32}, {64, 3, 3, 3}, {8, 64, 30, 30}, {{1, 1}, {0, 0}, {1, 1}}};
  constexpr std::size_t kRoom = 1 << 20;
  backend::cuda::ConvolutionPlans plans(form, handle, {}, kRoom * sizeof(float), 6);
  const auto ones = [&] {
    const std::vector<float> on_host(kRoom, 1);
    float* values = allocate(kRoom);
    cudaMemcpyAsync(values, on_host.data(), kRoom * sizeof(float), cudaMemcpyDefault, t.stream);
    return values;
  };
  float* y = allocate(kRoom);
  plans.bind({ones(), ones(), y}, allocate(t.is_wrong ? 1 : kRoom));
  for (std::size_t engine = 0; engine < plans.engines().size(); ++engine) plans.execute(engine);
  return t.read(y) == 27;
}

const std::map<std::string, bool (*)(Trial&)> kTrials{
    {"memory that nothing wrote",
     [](Trial& t) { return t.read(t.is_wrong ? allocate(1) : t.values) >= 0; }},
    {"the host reads device memory",
     [](Trial& t) { return (t.is_wrong ? *t.values : t.read(t.values)) == 1; }},
    {"more memory than there is",
     [](Trial& t) { return allocate(std::size_t{1} << (t.is_wrong ? 36 : 20)) != nullptr; }},
    {"freed memory",
     [](Trial& t) {
       if (t.is_wrong) cudaFree(t.values);
       return t.read(t.values) == 1;
     }},
    {"another GPU's memory",
     [](Trial& t) {
       cudaSetDevice(t.is_wrong ? 1 : 0);
       float* other = allocate(4);
       cudaSetDevice(0);
       copy_four(t.stream, t.values, other);
       return t.read(t.values) == 1;
     }},
    {"a thread with no GPU",
     [](Trial& t) {
       std::thread([&] {
         if (!t.is_wrong) cudaSetDevice(0);
         allocate(1);
       }).join();
       return t.read(t.values) == 1;
     }},
    {"a missing event",
     [](Trial& t) {
       cudaStream_t other = make_stream();
       for (int i = 0; i < 100; ++i) {
         order(t.stream, other);
         add(other, 1, t.values);
         if (!t.is_wrong) order(other, t.stream);
         if (t.read(t.values) != static_cast<float>(i + 2)) return false;
       }
       return true;
     }},
    {"a store beyond an allocation",
     [](Trial& t) {
       add(t.stream, kValues + (t.is_wrong ? 1 : 0), t.values);
       return t.read(t.values) == 2;
     }},
    {"a misaligned load",
     [](Trial& t) {
       copy_four(t.stream, t.values + (t.is_wrong ? 1 : 4), t.values + 8);
       return t.read(t.values + 8) == 1;
     }},
    {"too many threads",
     [](Trial& t) {
       share(t.stream, t.is_wrong ? 65 : 64, t.values, 65);
       return t.read(t.values) == 63;
     }},
    {"a barrier that some threads skip",
     [](Trial& t) {
       share(t.stream, 64, t.values, t.is_wrong ? 32 : 64);
       return t.read(t.values) == 63;
     }},
    {"a missing barrier",
     [](Trial& t) {
       share(t.stream, 64, t.values, t.is_wrong ? 0 : 64);
       return t.read(t.values) == 63 && t.read(t.values + 63) == 0;
     }},
    {"an allocation during a capture",
     [](Trial& t) {
       t.run_as_graph([&] {
         if (t.is_wrong) allocate(1);
         add(t.stream, 1, t.values);
       });
       return t.read(t.values) == 3;
     }},
    {"a stream that does not rejoin",
     [](Trial& t) {
       cudaStream_t other = make_stream();
       t.run_as_graph([&] {
         order(t.stream, other);
         add(other, 1, t.values);
         if (!t.is_wrong) order(other, t.stream);
       });
       return t.read(t.values) == 3;
     }},
    {"a wrong leading dimension", multiply},
    {"a workspace that is too small", convolve},
    {"collectives in different orders",
     [](Trial& t) {
       ncclComm_t all = t.connect();
       const bool swaps = t.is_wrong && t.world.rank() == 1;
       t.sum(all, swaps ? 8 : 4);
       t.sum(all, swaps ? 4 : 8);
       return t.read(t.values) == 9 && t.read(t.values + 4) == 3;
     }},
    {"work behind a call in progress",
     [](Trial& t) {
       t.sum(t.connect(), 4, !t.is_wrong);
       return t.read(t.values) == 3;
     }},
    {"a split in other colours",
     [](Trial& t) {
       ncclComm_t all = t.connect();
       ncclComm_t part = nullptr;
       const int rank = t.world.rank();
       LEARNER_LOADED(ncclCommSplit)(all, t.is_wrong ? rank : rank / 2, -rank, &part, nullptr);
       await(all);
       t.sum(part, 4);
       return t.read(t.values) == (rank < 2 ? 2 : 1);
     }},
    {"a call after an abort",
     [](Trial& t) {
       ncclComm_t all = t.connect();
       if (t.world.is_root()) t.sum(all, 4);  // Only the abort can end it.
       LEARNER_LOADED(ncclCommAbort)(all);
       if (t.is_wrong) t.sum(all, 4);
       return t.read(t.values) == 1;
     }},
};

}  // namespace
}  // namespace learner

int main(int /*argc*/, char** argv) {
  learner::distributed::World world;
  learner::Trial trial(world, argv[2] == std::string("wrong"));
  const bool is_right = learner::kTrials.at(argv[1])(trial);
  cudaStreamSynchronize(trial.stream);
  return is_right ? 0 : 1;
}
