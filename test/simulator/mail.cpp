#include "simulator/mail.hpp"

#include <set>

#include "distributed/comm/mpi.hpp"

namespace learner::simulator {

void Mail::send(int process, int tag, std::string bytes) {
  messages_.push_back({true, process, tag, std::move(bytes)});
}

const std::string& Mail::expect(int process, int tag) {
  return messages_.emplace_back(Message{false, process, tag}).bytes;
}

void Mail::try_to_start(Message& message) {
  if (message.is_outgoing) {
    distributed::mpi::check(
        MPI_Isend(message.bytes.data(), static_cast<int>(message.bytes.size()), MPI_BYTE,
                  message.process, message.tag, MPI_COMM_WORLD, &message.request),
        "MPI_Isend");
  } else {
    int has_arrived = 0;
    int bytes = 0;
    MPI_Message arrived = MPI_MESSAGE_NULL;
    MPI_Status status;
    distributed::mpi::check(
        MPI_Improbe(message.process, message.tag, MPI_COMM_WORLD, &has_arrived, &arrived, &status),
        "MPI_Improbe");
    if (has_arrived == 0) return;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    message.bytes.resize(bytes);
    distributed::mpi::check(
        MPI_Imrecv(message.bytes.data(), bytes, MPI_BYTE, &arrived, &message.request),
        "MPI_Imrecv");
  }
  message.has_started = true;
}

bool Mail::poll() {
  // A rank whose job has failed keeps that lock.
  const std::unique_lock turn(distributed::mpi::turn(), std::try_to_lock);
  if (!turn) return false;
  bool is_over = true;
  std::set<std::pair<int, int>> awaited;
  for (Message& message : messages_) {
    if (!message.has_started &&
        (message.is_outgoing || !awaited.contains({message.process, message.tag}))) {
      try_to_start(message);
    }
    if (!message.has_started) awaited.emplace(message.process, message.tag);
    int is_done = 0;
    for (int i = 0; i < distributed::mpi::kTestsPerPoll && message.has_started && is_done == 0; ++i)
      distributed::mpi::check(MPI_Test(&message.request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
    is_over = is_over && is_done != 0;
  }
  return is_over;
}

int process_count() {
  const std::lock_guard turn(distributed::mpi::turn());
  int count = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  return count;
}

}  // namespace learner::simulator
