#include "cuda/nccl_communicator.hpp"

#include <glog/logging.h>

#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace learner::cuda {
namespace {

bool is_failure(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

std::string failure_text(const char* what, ncclResult_t status) {
  return fmt::format("{} failed: {}. {}", what, ncclGetErrorString(status),
                     ncclGetLastError(nullptr));
}

}  // namespace

NcclCommunicator::NcclCommunicator(World& world, cudaStream_t stream)
    : world_(world), stream_(stream) {
  ncclUniqueId id{};
  if (world.is_root()) {
    const ncclResult_t status = ncclGetUniqueId(&id);
    if (status != ncclSuccess) throw Error(failure_text("ncclGetUniqueId", status));
  }
  id = world.from_root(id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  finish_call(ncclCommInitRankConfig(&comm_, world.size(), id, world.rank(), &config),
              "ncclCommInitRankConfig");
}

NcclCommunicator::~NcclCommunicator() {
  if (comm_ == nullptr) return;
  if (std::uncaught_exceptions() > 0) {
    ncclCommAbort(comm_);  // The peers will not take part in an orderly end.
    return;
  }
  try {
    finish_call(ncclCommFinalize(comm_), "ncclCommFinalize");
    ncclCommDestroy(comm_);
  } catch (const Error& error) {
    LOG(WARNING) << error.what();  // The run itself is complete.
  }
}

// The sum is scaled in the update: ncclAvg would rule out NCCL's fastest algorithms.
void NcclCommunicator::all_reduce(float* values, Index count) {
  finish_call(ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm_, stream_),
              "ncclAllReduce");
}

// A call that is in progress has not put its kernel on the stream yet, so nothing may follow it.
void NcclCommunicator::finish_call(ncclResult_t status, const char* call) {
  if (is_failure(status)) abort(failure_text(call, status));
  await(call, [&] { return state(call) == ncclSuccess; });
}

void NcclCommunicator::await(const char* what, const std::function<bool()>& done) {
  const bool in_time = poll_until(world_.wait_deadline(), [&] {
    state(what);
    return done();
  });
  if (in_time) return;
  abort(fmt::format("{} waited {:g} seconds for the other ranks (--stall_timeout)", what,
                    world_.stall_timeout()));
}

ncclResult_t NcclCommunicator::state(const char* what) {
  if (comm_ == nullptr) fail("{} failed: NCCL has been aborted", what);
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(comm_, &state);
  if (is_failure(status)) abort(failure_text(what, status));
  if (is_failure(state)) abort(failure_text(what, state));
  return state;
}

void NcclCommunicator::abort(const std::string& message) {
  if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
  throw Error(message);
}

}  // namespace learner::cuda
