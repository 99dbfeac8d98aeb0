#include "distributed/comm/control.hpp"

#include <functional>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "distributed/comm/environment.hpp"

namespace learner::distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 20ms;
constexpr double kHeartbeatSeconds = 0.25;
// Short enough that MPI sends it at once, without waiting for the receiver.
constexpr std::size_t kMaxText = 3000;
// How long a failed rank waits for rank 0 to print its error.
constexpr auto kPatience = 8s;
// Time for every rank to stop sending, so that none finds a peer gone and reports that as an error.
constexpr double kQuietSeconds = 0.2;

// Longer than `learner launch` gives mpirun, so that one need not explain a death by signal.
constexpr double kSecondsForLauncher = 4.5;

std::string with_status(int status, const std::string& text) {
  return static_cast<char>(status) + text.substr(0, kMaxText);
}

// Sends move only while MPI is called.
void move_sends(MPI_Comm comm, double seconds, const std::function<bool()>& done) {
  poll_until(seconds, [&] {
    int has_arrived = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &has_arrived, MPI_STATUS_IGNORE);
    return done();
  });
}

}  // namespace

Control::Control(std::vector<std::string> hosts, double stall_timeout, bool exits)
    : watch_(comm_.rank(), std::move(hosts), !exits),
      stall_timeout_(stall_timeout),
      exits_(exits),
      thread_([this] { watch(); }) {}

void Control::stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void Control::watch() {
  Stopwatch since_heartbeat;
  bool has_stopped = false;
  while (!has_failed_ && (!has_stopped || !watch_.peers().empty())) {
    std::this_thread::sleep_for(kTick);
    const std::lock_guard turn(mpi::turn());
    receive_all();
    if (stopping_ && !has_stopped) {
      send_to_peers(kStopped);
      has_stopped = true;
    }
    if (since_heartbeat.seconds() < kHeartbeatSeconds) continue;
    // A long gap means that the whole job was suspended.
    const double seconds = std::min(since_heartbeat.seconds(), 2 * kHeartbeatSeconds);
    since_heartbeat.restart();
    const Activity own = take_activity();
    if (!has_stopped) send_to_peers(static_cast<int>(own));
    if (const auto reason = watch_.advance(seconds, own, stall_timeout_))
      announce(*reason, 1, kQuitStalled);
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
    const int tag = status.MPI_TAG;
    MPI_Recv(text.data(), size, MPI_CHAR, sender, tag, comm_.get(), MPI_STATUS_IGNORE);
    if (tag < kError) watch_.hear(sender, static_cast<Activity>(tag));
    if (tag == kStopped) watch_.forget(sender);
    if (tag == kQuit || tag == kQuitStalled) {
      if (exits_) exit_quietly(text[0], static_cast<Kind>(tag));
      note_failure(text.substr(1));
    }
    if (tag != kError) continue;
    const std::string who = watch_.describe(sender);
    const std::string message = text.substr(1);
    announce(message.starts_with(who) ? message : fmt::format("{} (on {})", message, who), text[0]);
  }
}

// A failed send is ignored, because the deadlines still end the job.
void Control::send(int rank, int tag, const std::string& text) {
  const char* bytes = text.empty() ? nullptr : sent_.emplace_back(text).data();
  MPI_Request request = MPI_REQUEST_NULL;
  if (MPI_Isend(bytes, static_cast<int>(text.size()), MPI_CHAR, rank, tag, comm_.get(), &request) ==
      MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

void Control::send_to_peers(int tag) {
  for (const int peer : peers_) send(peer, tag);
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

void Control::abandon(const std::string& message) {
  const std::lock_guard turn(mpi::turn());
  announce(fmt::format("{} (on {})", message, watch_.describe(comm_.rank())), 1);
}

void Control::on_failure(std::function<void()> duty) {
  const std::lock_guard turn(mpi::turn());
  duties_.push_back(std::move(duty));
}

void Control::announce(const std::string& message, int status, Kind quit) {
  if (exits_) announce_and_exit(message, status, quit);
  if (has_failed_) return;
  tell_all(quit, with_status(status, message));
  note_failure(message);
}

void Control::note_failure(const std::string& message) {
  if (has_failed_) return;
  failure_ = message;
  has_failed_ = true;
  for (const std::function<void()>& duty : duties_) duty();
}

void Control::tell_all(Kind quit, const std::string& text) {
  for (int rank = 0; rank < comm_.size(); ++rank) {
    if (rank != comm_.rank()) send(rank, quit, text);
  }
  move_sends(comm_.get(), kQuietSeconds / 2, [] { return false; });
}

// mpirun kills all ranks soon after one exits, so the others must stay meanwhile.
void Control::let_work_be_saved() {
  const auto is_saved = [] { return !UnsavedWork::exists(); };
  for (const Stopwatch wait; !is_saved() && wait.seconds() < UnsavedWork::kMostSeconds;) {
    send_to_peers(static_cast<int>(Activity::working));
    move_sends(comm_.get(), kHeartbeatSeconds, is_saved);
  }
}

void Control::announce_and_exit(const std::string& message, int status, Kind quit) {
  let_work_be_saved();
  print_error(message);
  send_notice(Notice::ending);
  tell_all(quit, with_status(status, ""));
  exit_quietly(status, quit);
}

void Control::exit_quietly(int status, Kind quit) {
  if (quit == kQuitStalled && watch_.spans_hosts()) end_launcher_within(kSecondsForLauncher);
  abort_with(status, kQuietSeconds);
}

}  // namespace learner::distributed
