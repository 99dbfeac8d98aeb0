#include "comm/control.hpp"

#include <unistd.h>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace learner {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 20ms;
constexpr double kHeartbeatSeconds = 0.25;
// Short enough that MPI sends it at once, without waiting for the receiver.
constexpr std::size_t kMaxText = 3000;
// How long a failed rank waits for rank 0 to speak for it.
constexpr auto kPatience = 10s;
// Time for every rank to fall silent, so that none finds a peer gone and complains of that.
constexpr double kQuietSeconds = 0.2;

std::string with_status(int status, const std::string& text) {
  return static_cast<char>(status) + text.substr(0, kMaxText);
}

}  // namespace

Control::Control(std::vector<std::string> names, const std::atomic<double>& stall_timeout)
    : watcher_(comm_.rank() == 0 ? 1 : 0), names_(std::move(names)), stall_timeout_(stall_timeout) {
  for (int rank = 0; rank < comm_.size(); ++rank) {
    if (comm_.rank() == (rank == 0 ? 1 : 0)) silence_[rank] = 0;
  }
  thread_ = std::thread([this] { watch(); });
}

Control::~Control() {
  stopping_ = true;
  thread_.join();
}

void Control::watch() {
  Stopwatch since_heartbeat;
  bool has_stopped = false;
  while (!has_stopped || !silence_.empty()) {
    std::this_thread::sleep_for(kTick);
    const std::lock_guard turn(mpi::turn());
    receive_all();
    if (stopping_ && !has_stopped) {
      send(watcher_, kStopped);
      has_stopped = true;
    }
    if (since_heartbeat.seconds() >= kHeartbeatSeconds) {
      since_heartbeat.restart();
      if (!has_stopped) send(watcher_, kHeartbeat);
      // Time is counted in beats, so that a job that was suspended as a whole can go on.
      check_silence(kHeartbeatSeconds);
    }
  }
}

void Control::receive_all() {
  while (true) {
    int has_arrived = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_.get(), &has_arrived, &status);
    if (has_arrived == 0) return;
    int size = 0;
    MPI_Get_count(&status, MPI_CHAR, &size);
    std::string text(size, '\0');
    const int sender = status.MPI_SOURCE;
    const int kind = status.MPI_TAG;
    MPI_Recv(text.data(), size, MPI_CHAR, sender, kind, comm_.get(), MPI_STATUS_IGNORE);
    if (kind == kHeartbeat) silence_[sender] = 0;
    if (kind == kStopped) silence_.erase(sender);
    if (kind == kQuit) exit_quietly(text[0]);
    if (kind == kError) {
      announce_and_exit(fmt::format("{} (on {})", text.substr(1), names_[sender]), text[0]);
    }
  }
}

void Control::check_silence(double seconds_passed) {
  for (auto& [rank, seconds] : silence_) {
    seconds += seconds_passed;
    if (seconds <= stall_timeout_ + kHeartbeatSeconds) continue;
    announce_and_exit(fmt::format("{} has been silent for {:g} seconds (--stall_timeout)",
                                  names_[rank], stall_timeout_.load()),
                      1);
  }
}

// Nothing here can do better than go on if a send fails: the deadlines still end the job.
void Control::send(int rank, Kind kind, const std::string& text) {
  const char* bytes = text.empty() ? nullptr : sent_.emplace_back(text).data();
  MPI_Request request = MPI_REQUEST_NULL;
  if (MPI_Isend(bytes, static_cast<int>(text.size()), MPI_CHAR, rank, kind, comm_.get(),
                &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

void Control::end_job(const std::string& message, int status) {
  if (comm_.rank() != 0) {
    {
      const std::lock_guard turn(mpi::turn());
      send(0, kError, with_status(status, message));
    }
    std::this_thread::sleep_for(kPatience);
  }
  const std::lock_guard turn(mpi::turn());
  announce_and_exit(message, status);
}

void Control::announce_and_exit(const std::string& message, int status) {
  print_error(message);
  for (int rank = 0; rank < comm_.size(); ++rank) {
    if (rank != comm_.rank()) send(rank, kQuit, with_status(status, ""));
  }
  // Sends move only while MPI is called.
  poll_until(kQuietSeconds / 2, [&] {
    int has_arrived = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, kQuit, comm_.get(), &has_arrived, MPI_STATUS_IGNORE);
    return false;
  });
  exit_quietly(status);
}

void Control::exit_quietly(int status) {
  std::this_thread::sleep_for(std::chrono::duration<double>(kQuietSeconds));
  _exit(status);
}

}  // namespace learner
