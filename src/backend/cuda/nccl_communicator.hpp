#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <mutex>

#include "compiler/ops/collectives.hpp"
#include "distributed/comm/world.hpp"

namespace learner::backend::cuda {

// Queues collectives on one stream. Where NCCL allows, it never blocks inside a call, and so sees
// NCCL's errors while it waits. A failure ends the job from here, because freeing memory that a
// collective still uses can wait for peers. A job that fails for any reason aborts the
// communicator.
class NcclCommunicator : Immovable {
 public:
  // Every rank must construct one at the same point, with its GPU already current.
  NcclCommunicator(distributed::World& world, cudaStream_t stream);
  ~NcclCommunicator();

  void transfer(const compiler::Routes& routes, const std::byte* from, std::byte* to);
  void run(const ops::Collective& collective, float* values);

  // Polls `done`. If NCCL fails, ends the job.
  void await(const char* what, const std::function<bool()>& done);

 private:
  // NCCL allows no other call during an abort or after it. The handle outlives this object, which
  // an exception may destroy before the job ends.
  struct Handle {
    std::timed_mutex turn;
    ncclComm_t comm = nullptr;
  };

  template <class Call>
  ncclResult_t in_turn(const Call& call) {
    const std::lock_guard turn(handle_->turn);
    return call(handle_->comm);
  }
  void complete(const char* name, const std::function<ncclResult_t(ncclComm_t&)>& call);
  void check(ncclResult_t status, const char* what);
  ncclResult_t state(const char* what);

  distributed::World& world_;
  cudaStream_t stream_;
  const std::shared_ptr<Handle> handle_ = std::make_shared<Handle>();
};

}  // namespace learner::backend::cuda
