#pragma once

#include <nccl.h>

#include <functional>

#include "comm/world.hpp"

namespace learner::cuda {

// Queues collectives on one stream. It never blocks inside NCCL, so every wait has a deadline.
class NcclCommunicator : public Communicator, Immovable {
 public:
  // Every rank makes one at the same point, with its GPU already current.
  NcclCommunicator(World& world, cudaStream_t stream);
  ~NcclCommunicator() override;

  void all_reduce(float* values, Index count) override;

  // Polls `done`. If NCCL fails or the stall timeout passes, aborts the collectives and throws.
  void await(const char* what, const std::function<bool()>& done);

 private:
  void finish_call(ncclResult_t status, const char* call);
  ncclResult_t state(const char* what);
  [[noreturn]] void abort(const std::string& message);

  World& world_;
  cudaStream_t stream_;
  ncclComm_t comm_ = nullptr;  // Null once aborted.
};

}  // namespace learner::cuda
