#include "backend/cuda/nccl_communicator.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <exception>
#include <utility>

#include "backend/cuda/cuda.hpp"
#include "backend/cuda/launch.hpp"
#include "backend/cuda/libraries.hpp"
#include "base/concurrency.hpp"
#include "base/process.hpp"
#include "distributed/comm/environment.hpp"

namespace learner::backend::cuda {
namespace {

constexpr double kSpinSeconds = 2e-4;

// Its non-blocking communicators hang at random.
constexpr int kVersionThatMustBlock = 226;
constexpr auto kWaitForTurn = std::chrono::milliseconds(200);

bool is_failure(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

}  // namespace

void set_default_environment() {
  // Otherwise a captured all-gather, send or receive registers its buffers with the network card,
  // and a small one before a large one can then hang all ranks (NVIDIA/nccl, issue 2389).
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
}

NcclCommunicator::NcclCommunicator(distributed::World& world, cudaStream_t stream)
    : world_(world), stream_(stream) {
  const int version = nccl_version();
  ncclUniqueId id{};
  if (world.is_root()) check(LEARNER_LOADED(ncclGetUniqueId)(&id), "ncclGetUniqueId");
  id = world.from_root(id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = version / 100 == kVersionThatMustBlock ? 1 : 0;
  int device = 0;
  cuda::check(cudaGetDevice(&device), "cudaGetDevice");
  world.on_failure([handle = handle_, device] {
    // For good, since no call may follow. One that blocks is not waited for.
    if (!handle->turn.try_lock_for(kWaitForTurn)) return;
    cudaSetDevice(device);
    if (handle->comm != nullptr) LEARNER_LOADED(ncclCommAbort)(handle->comm);
  });
  complete("ncclCommInitRankConfig", [&](ncclComm_t& comm) {
    return LEARNER_LOADED(ncclCommInitRankConfig)(&comm, world.size(), id, world.rank(), &config);
  });
}

NcclCommunicator::~NcclCommunicator() {
  // An exception is on its way to end the job, and the peers take no part in an orderly end.
  if (std::uncaught_exceptions() > 0 || world_.has_ended()) return;
  // Finalising also throws if a guest's job ends meanwhile.
  release_quietly([&] {
    complete("ncclCommFinalize", LEARNER_LOADED(ncclCommFinalize));
    in_turn([](ncclComm_t& comm) {
      return LEARNER_LOADED(ncclCommDestroy)(std::exchange(comm, nullptr));
    });
  });
}

// Messages on the one communicator need no ncclCommSplit, no equal pieces, and no order between
// communicators.
void NcclCommunicator::transfer(const compiler::Routes& routes, const std::byte* from,
                                std::byte* to) {
  const auto send_and_receive = [&](ncclComm_t comm) {
    ncclResult_t status = LEARNER_LOADED(ncclGroupStart)();
    for (const auto& [peer, offset, bytes] : routes.sends) {
      if (!is_failure(status))
        status = LEARNER_LOADED(ncclSend)(from + offset, bytes, ncclUint8, peer, comm, stream_);
    }
    for (const auto& [peer, offset, bytes] : routes.receives) {
      if (!is_failure(status))
        status = LEARNER_LOADED(ncclRecv)(to + offset, bytes, ncclUint8, peer, comm, stream_);
    }
    return is_failure(status) ? status : LEARNER_LOADED(ncclGroupEnd)();
  };
  complete("ncclSend and ncclRecv", send_and_receive);
}

void NcclCommunicator::run(const ops::Collective& collective, float* values) {
  if (collective.kind == ops::Collective::Kind::all_reduce) {
    // The sum is scaled in the update: ncclAvg would rule out NCCL's fastest algorithms.
    complete("ncclAllReduce", [&](ncclComm_t comm) {
      return LEARNER_LOADED(ncclAllReduce)(values, values, collective.count, ncclFloat, ncclSum,
                                           comm, stream_);
    });
  } else {
    const Index each = collective.count / world_.size();
    complete("ncclAllGather", [&](ncclComm_t comm) {
      return LEARNER_LOADED(ncclAllGather)(values + each * world_.rank(), values, each, ncclFloat,
                                           comm, stream_);
    });
  }
}

// A call that is in progress has not put its kernel on the stream yet, so nothing may follow it.
void NcclCommunicator::complete(const char* name,
                                const std::function<ncclResult_t(ncclComm_t&)>& call) {
  const WaitingForRanks waiting;  // If the call blocks, it is another rank that has stalled.
  check(in_turn(call), name);
  // It is usually over sooner than the shortest sleep, and this thread has kernels to launch.
  for (const Stopwatch watch; watch.seconds() < kSpinSeconds; std::this_thread::yield()) {
    if (state(name) == ncclSuccess) return;
  }
  await(name, [&] { return state(name) == ncclSuccess; });
}

void NcclCommunicator::await(const char* what, const std::function<bool()>& done) {
  world_.await([&] {
    state(what);
    return done();
  });
}

ncclResult_t NcclCommunicator::state(const char* what) {
  ncclResult_t state = ncclSuccess;
  check(
      in_turn([&](ncclComm_t comm) { return LEARNER_LOADED(ncclCommGetAsyncError)(comm, &state); }),
      what);
  check(state, what);
  return state;
}

void NcclCommunicator::check(ncclResult_t status, const char* what) {
  if (!is_failure(status)) return;
  const char* hint = distributed::has_little_shared_memory()
                         ? " (/dev/shm is small; give the container --shm-size=1g)"
                         : "";
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream_, &capture);
  if (capture != cudaStreamCaptureStatusNone) hint = " (in a CUDA graph; try --cuda_graph=false)";
  world_.end_job(
      fmt::format("{} failed: {}. {}{}", what, LEARNER_LOADED(ncclGetErrorString)(status),
                  LEARNER_LOADED(ncclGetLastError)(nullptr), hint),
      1);
}

}  // namespace learner::backend::cuda
