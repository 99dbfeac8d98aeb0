#pragma once

#include <mpi.h>

#include <mutex>
#include <vector>

#include "base/owned.hpp"
#include "distributed/comm/world.hpp"

namespace learner::distributed::mpi {

// Private to this folder.

// Held around every MPI call. No call blocks, so threads take turns and MPI need not be
// thread-safe. A rank that is about to exit keeps the mutex, so that it sends nothing more.
std::mutex& turn();

// One MPI test moves only a few fragments of a message, so each poll makes several.
constexpr int kTestsPerPoll = 8;

void check(int status, const char* call);

// Owns a communicator.
class Comm : Immovable {
 public:
  enum class Span { all_ranks, this_host };

  // A collective call, which blocks; make these before the control thread starts.
  explicit Comm(Span span);
  ~Comm();

  MPI_Comm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace learner::distributed::mpi

namespace learner::distributed {

// Private to this folder.

// For host memory. A call returns when its messages are complete.
class MpiCommunicator {
 public:
  explicit MpiCommunicator(World& world) : world_(world) {}

  void transfer(const compiler::Routes& routes, const std::byte* from, std::byte* to);

 private:
  void start(const compiler::Routes& routes, const std::byte* from, std::byte* to);
  // Whether any request has completed since the last call.
  bool advance();

  World& world_;
  mpi::Comm comm_{mpi::Comm::Span::all_ranks};
  std::vector<MPI_Request> requests_;
  std::vector<int> completed_;
  std::size_t pending_ = 0;
};

}  // namespace learner::distributed
