#pragma once

// What NCCL's kernels do, once a stream reaches them.

#include <nccl.h>

#include <memory>
#include <string>
#include <vector>

#include "simulator/gpu.hpp"
#include "simulator/scheduler.hpp"

namespace learner::simulator {

// The ranks of a communicator. Queued work may outlive its handle.
struct Clique {
  // Each kind of message has a tag of its own.
  enum Lane { kMeeting, kData, kReadiness, kLanes };

  int size() const { return static_cast<int>(processes.size()); }
  int tag(Lane lane) const { return context * kLanes + lane; }

  Gpu& gpu;
  int context;
  int rank = 0;
  std::vector<int> processes = {};  // Each rank's number in MPI.
  bool is_aborted = false;
  bool is_destroyed = false;
};

struct Operation {
  enum class Kind { all_reduce, all_gather, send, receive };

  const char* call() const;
  bool is_collective() const { return kind == Kind::all_reduce || kind == Kind::all_gather; }
  std::size_t bytes() const;  // Of `count` values.
  // Fails unless its buffers are in order.
  void check() const;

  Kind kind;
  std::shared_ptr<Clique> clique;
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  int peer = -1;
};

// The operations of one group, which advance side by side. Every message says what its sender is
// doing, so ranks that disagree fail where real ones would hang or compute nonsense.
Work work_of(const std::vector<Operation>& group);

}  // namespace learner::simulator
