#include "backend/cuda/launch.hpp"

#include <glog/logging.h>

#include <exception>

#include "backend/runtime/kernel_table.hpp"
#include "base/error.hpp"

namespace learner::backend::cuda {
namespace {

KernelTable<RunFunctors>& table() {
  static KernelTable<RunFunctors> runs;
  return runs;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail<MachineError>("{} failed: {}", call, cudaGetErrorString(status));
}

RunFunctors find_functors(const compiler::Op& op) { return table().find(op); }

void add_functors(const std::type_info& op, RunFunctors run) { table().add(op, run); }

void CapturedWork::launch() {
  if (++launches_ == 2) {
    try {
      capture();
    } catch (const Error& error) {
      cudaGetLastError();  // Clears it.
      if (!is_alone_) fail("a CUDA graph failed: {}; give --cuda_graph=false", error.what());
      LOG(WARNING) << "Launching kernels one by one, because a CUDA graph failed: " << error.what();
    }
  }
  if (!graph_) return work_();
  check(cudaGraphLaunch(graph_.get(), stream_), "cudaGraphLaunch");
}

// Nothing runs meanwhile. The mode leaves the calls of NCCL's own threads free.
void CapturedWork::capture() {
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture");
  std::exception_ptr failure;
  try {
    work_();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> description(captured);
  if (failure) std::rethrow_exception(failure);
  check(status, "cudaStreamEndCapture");
  cudaGraphExec_t graph = nullptr;
  // With the flag, collectives keep the priority of their stream.
  check(cudaGraphInstantiateWithFlags(&graph, captured, cudaGraphInstantiateFlagUseNodePriority),
        "cudaGraphInstantiateWithFlags");
  graph_.reset(graph);
}

}  // namespace learner::backend::cuda
