#include "distributed/comm/mpi.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/process.hpp"

namespace learner::distributed::mpi {

std::mutex& turn() {
  static std::mutex mutex;
  return mutex;
}

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail<MachineError>("{} failed: {}", call, text.data());
}

Comm::Comm(Span span) {
  if (span == Span::all_ranks) {
    check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_), "MPI_Comm_dup");
  } else {
    check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm_),
          "MPI_Comm_split_type");
  }
  MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
  check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
}

Comm::~Comm() { MPI_Comm_free(&comm_); }

}  // namespace learner::distributed::mpi

namespace learner::distributed {
namespace {

// The parts of a message advance side by side in each poll, and one that arrives is a sign of life.
constexpr std::size_t kPartBytes = std::size_t{1} << 20;

template <class Start>
void for_parts(const std::vector<compiler::Routes::Message>& messages, Start start) {
  for (const compiler::Routes::Message& message : messages) {
    for (std::size_t done = 0; done < message.bytes; done += kPartBytes) {
      start(message.peer, message.offset + done,
            static_cast<int>(std::min(kPartBytes, message.bytes - done)));
    }
  }
}

}  // namespace

void MpiCommunicator::transfer(const compiler::Routes& routes, const std::byte* from,
                               std::byte* to) {
  requests_.clear();
  world_.await([&] {
    const std::lock_guard turn(mpi::turn());
    if (requests_.empty()) start(routes, from, to);
    if (advance()) note_progress();
    return pending_ == 0;
  });
}

// Sends come first. A receive answers a peer that is already waiting, whose data then fills the
// link back; our own offers would be answered only behind it, and the two directions would take
// turns.
void MpiCommunicator::start(const compiler::Routes& routes, const std::byte* from, std::byte* to) {
  for_parts(routes.sends, [&](int peer, std::size_t offset, int bytes) {
    mpi::check(
        MPI_Isend(from + offset, bytes, MPI_BYTE, peer, 0, comm_.get(), &requests_.emplace_back()),
        "MPI_Isend");
  });
  for_parts(routes.receives, [&](int peer, std::size_t offset, int bytes) {
    mpi::check(
        MPI_Irecv(to + offset, bytes, MPI_BYTE, peer, 0, comm_.get(), &requests_.emplace_back()),
        "MPI_Irecv");
  });
  pending_ = requests_.size();
  completed_.resize(pending_);
}

bool MpiCommunicator::advance() {
  const std::size_t before = pending_;
  for (int i = 0; i < mpi::kTestsPerPoll && pending_ > 0; ++i) {
    int count = 0;
    mpi::check(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                            completed_.data(), MPI_STATUSES_IGNORE),
               "MPI_Testsome");
    pending_ -= count;
  }
  return pending_ < before;
}

}  // namespace learner::distributed
