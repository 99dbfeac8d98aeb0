#include "distributed/comm/world.hpp"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <optional>
#include <sstream>
#include <utility>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/resources.hpp"
#include "distributed/comm/control.hpp"
#include "distributed/comm/environment.hpp"
#include "distributed/comm/host_communicator.hpp"
#include "distributed/comm/mpi.hpp"

namespace learner::distributed {
namespace {

// Ends the process unless it is destroyed in time. MPI's start and end block, with no Control.
class Deadline : Immovable {
 public:
  Deadline(double stall_timeout, std::string what)
      : thread_([this, stall_timeout, what = std::move(what)] {
          constexpr double kGraceSeconds = 6;
          if (poll_until(stall_timeout + kGraceSeconds, [this] { return is_met_.load(); })) return;
          print_error(fmt::format("not all ranks have {} in {:g} seconds (--stall_timeout)", what,
                                  stall_timeout));
          send_notice(Notice::ending);
          _exit(1);
        }) {}
  ~Deadline() {
    is_met_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> is_met_ = false;
  std::thread thread_;
};

template <class T>
std::vector<T> gather_at_start(const T& own, MPI_Comm comm, int size) {
  std::vector<T> all(size);
  mpi::check(MPI_Allgather(&own, sizeof(T), MPI_BYTE, all.data(), sizeof(T), MPI_BYTE, comm),
             "MPI_Allgather");
  return all;
}

// Two machines may have one name, so a host is also identified by the lowest rank that shares its
// memory.
struct HostIdentity {
  std::array<char, 256> name{};
  int first_rank = 0;
};

// Our threads call MPI one at a time. But at that thread level, Open MPI before 4.1.7 and 5.0.4
// tells UCX that there is only one, and UCX then leaves out a flush that InfiniBand needs between
// two threads. Later versions get no more than is needed, which also suits a UCX that was built
// without support for threads.
int thread_level() {
  std::array<int, 3> version{};
  std::istringstream words(World::library_version());
  words.ignore(MPI_MAX_LIBRARY_VERSION_STRING, 'v');
  for (int& number : version) (words >> number).ignore();
  const bool tells_ucx =
      version >= std::array{5, 0, 4} || (version[0] == 4 && version >= std::array{4, 1, 7});
  return tells_ucx ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE;
}

void start_mpi() {
  adapt_to_container();
  int provided = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, thread_level(), &provided), "MPI_Init");
  if (provided < MPI_THREAD_SERIALIZED) fail("this MPI was built without support for threads");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

bool has_mpi_started() {
  int has_started = 0;
  MPI_Initialized(&has_started);
  return has_started != 0;
}

// The guests that still live. A global of the program's may outlive the handler that ends MPI.
std::vector<World*>& live_guests() {
  static auto& guests = *new std::vector<World*>;
  return guests;
}

// A rank that fails must not wait for the others; mpirun ends the job when it exits.
void finalize_at_exit(int status, void* /*argument*/) {
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (has_ended != 0) return;
  for (World* world : std::exchange(live_guests(), {})) {
    if (status != 0) world->abandon(fmt::format("the program has exited with status {}", status));
    world->leave();
  }
  if (status == 0) MPI_Finalize();
}

// Open MPI would install its own handlers for these signals.
void start_mpi_as_guest() {
  constexpr std::array kSignals{SIGABRT, SIGBUS, SIGFPE, SIGSEGV};
  std::array<struct sigaction, kSignals.size()> handlers{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &handlers[i]);
  adapt_to_container();
  int provided = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init");
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &handlers[i], nullptr);
  on_exit(finalize_at_exit, nullptr);
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, whoever calls it.
void leave_before_finalize() {
  const auto leave = [](MPI_Comm /*comm*/, int /*key*/, void* /*value*/, void* /*extra*/) {
    for (World* world : std::exchange(live_guests(), {})) world->leave();
    return MPI_SUCCESS;
  };
  static int key = MPI_KEYVAL_INVALID;
  if (key != MPI_KEYVAL_INVALID) return;
  mpi::check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key, nullptr),
             "MPI_Comm_create_keyval");
  mpi::check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
}

// The program may call MPI while our threads do.
void join_mpi() {
  int provided = 0;
  MPI_Finalized(&provided);
  if (provided != 0) fail("the program has already called MPI_Finalize");
  if (!has_mpi_started()) start_mpi_as_guest();
  leave_before_finalize();
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Query_thread(&provided);
  if (size > 1 && provided < MPI_THREAD_MULTIPLE)
    fail(
        "MPI was started without MPI_THREAD_MULTIPLE; ask MPI_Init_thread for it, or let learner "
        "start MPI");
}

}  // namespace

class World::Peers {
 public:
  explicit Peers(World& world)
      : world_(world),
        background_(world),
        foreground_(world),
        control_(world.host_names_, world.stall_timeout_, world.process_ == Process::own) {}

  void sum(std::span<double> values) {
    complete("MPI_Iallreduce", values.data(), values.size_bytes(),
             [&](void* own, MPI_Request* request) {
               return MPI_Iallreduce(MPI_IN_PLACE, own, static_cast<int>(values.size()), MPI_DOUBLE,
                                     MPI_SUM, small_.get(), request);
             });
  }

  void gather(void* all, std::size_t bytes_each) {
    complete("MPI_Iallgather", all, bytes_each * small_.size(),
             [&](void* own, MPI_Request* request) {
               return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, own, static_cast<int>(bytes_each),
                                     MPI_BYTE, small_.get(), request);
             });
  }

  // In parts, so that the deadline is not for the whole of a large file.
  void broadcast(std::string& bytes) {
    constexpr std::size_t kPartBytes = std::size_t{16} << 20;
    for (std::size_t done = 0; done < bytes.size(); done += kPartBytes) {
      const auto count = static_cast<int>(std::min(kPartBytes, bytes.size() - done));
      complete("MPI_Ibcast", &bytes[done], count, [&](void* own, MPI_Request* request) {
        return MPI_Ibcast(own, count, MPI_BYTE, 0, small_.get(), request);
      });
    }
  }

  Communicator& communicator(Channel channel) {
    return channel == Channel::background ? background_ : foreground_;
  }
  Control& control() { return control_; }

 private:
  // MPI works on a copy, which outlives a wait that throws.
  template <class Start>
  void complete(const char* call, void* data, std::size_t bytes, Start start) {
    world_.throw_if_ended();
    in_flight_.assign(static_cast<char*>(data), static_cast<char*>(data) + bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    const auto is_done = [&] {
      const std::lock_guard turn(mpi::turn());
      if (request == MPI_REQUEST_NULL) mpi::check(start(in_flight_.data(), &request), call);
      int done = 0;
      for (int i = 0; i < mpi::kTestsPerPoll && done == 0; ++i) {
        mpi::check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
      }
      return done != 0;
    };
    world_.await(is_done);
    std::ranges::copy(std::exchange(in_flight_, {}), static_cast<char*>(data));
  }

  World& world_;
  HostCommunicator background_, foreground_;
  mpi::Comm small_{mpi::Comm::Span::all_ranks};
  std::vector<char> in_flight_;
  Control control_;
};

bool World::has_launcher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

std::string World::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string whole = text.data();
  return whole.substr(0, whole.find_first_of(",\n"));
}

World::World(double stall_timeout, Process process)
    : uses_mpi_(has_launcher() || has_mpi_started()),
      process_(process),
      stall_timeout_(stall_timeout) {
  if (process == Process::own) unpin_thread();
  const CoreSet cores = own_cores();
  std::vector<CoreSet> cores_on_host{cores};
  std::vector<HostIdentity> hosts(1);
  gethostname(hosts[0].name.data(), hosts[0].name.size() - 1);
  std::optional<Deadline> deadline;
  if (uses_mpi_) {
    if (process == Process::own) deadline.emplace(stall_timeout, "started");
    process == Process::own ? start_mpi() : join_mpi();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    const mpi::Comm host(mpi::Comm::Span::this_host);
    rank_on_host_ = host.rank();
    cores_on_host = gather_at_start(cores, host.get(), host.size());
    hosts[0].first_rank = gather_at_start(rank_, host.get(), host.size()).front();
    hosts = gather_at_start(hosts[0], MPI_COMM_WORLD, size_);
  }
  std::vector<std::string> keys;
  for (const HostIdentity& host : hosts) {
    host_names_.emplace_back(host.name.data());
    keys.push_back(fmt::format("{} {}", host.first_rank, host.name.data()));
  }
  topology_ = compiler::Topology(keys);
  core_share_ = learner::core_share(cores, cores_on_host, core_quota());
  if (size_ > 1) peers_ = std::make_unique<Peers>(*this);
  if (peers_ && process == Process::guest) live_guests().push_back(this);
}

World::World(Alone /*tag*/, const World& whole)
    : core_share_(whole.core_share_),
      process_(whole.process_),
      host_names_{whole.host_name(whole.rank_)},
      stall_timeout_(whole.stall_timeout()) {}

World::World(Alone /*tag*/) : process_(Process::guest), stall_timeout_(kUsualStallTimeout) {
  const LaunchedPlace place = launched_place();
  rank_on_host_ = place.rank_on_host;
  // A rank that is bound to some of its launcher's cores has those to itself.
  const CoreSet cores = own_cores();
  std::vector<CoreSet> cores_on_host(place.ranks_on_host,
                                     own_processors() == parents_processors() ? cores : CoreSet());
  cores_on_host.front() = cores;
  core_share_ = learner::core_share(cores, cores_on_host, core_quota());
  HostIdentity host;
  gethostname(host.name.data(), host.name.size() - 1);
  host_names_ = {host.name.data()};
}

void World::leave() {
  try {
    barrier();
    peers_.reset();
  } catch (const Error&) {
    peers_.release()->control().stop();  // Messages may still use its memory.
  }
}

// Only a guest's barrier throws, and `leave` catches that.
// NOLINTNEXTLINE(bugprone-exception-escape)
World::~World() {
  if (process_ == Process::guest) {
    if (!peers_) return;
    std::erase(live_guests(), this);
    if (std::uncaught_exceptions() > 0) abandon("the program has thrown an exception");
    leave();
    return;
  }
  if (!uses_mpi_) return;
  barrier();
  const Deadline deadline(stall_timeout_, "ended");
  peers_.reset();
  MPI_Finalize();
}

Index World::memory_share() const {
  return free_host_bytes() / 10 * 9 / std::ssize(topology_.ranks_on(topology_.host_of(rank_)));
}

std::string World::describe(int rank) const {
  return fmt::format("rank {}, host {}", rank, host_name(rank));
}

void World::await(const std::function<bool()>& done) {
  try {
    const WaitingForRanks waiting;
    poll_until(
        INFINITY, [&] { return has_ended() || done(); }, is_idle_);
  } catch (const Error& error) {
    end_job(error.what(), 1);
  }
  throw_if_ended();
}

bool World::has_ended() const { return peers_ && peers_->control().has_failed(); }

void World::throw_if_ended() const {
  if (has_ended()) throw MachineError(peers_->control().failure());
}

void World::abandon(const std::string& message) {
  if (peers_) peers_->control().abandon(message);
}

void World::on_failure(std::function<void()> duty) {
  if (process_ == Process::own) return on_abort(std::move(duty));
  if (peers_) peers_->control().on_failure(std::move(duty));
}

void World::gather_bytes(void* all, std::size_t bytes_each) {
  if (peers_) peers_->gather(all, bytes_each);
}

std::vector<float> World::gather_rows(const std::vector<float>& own) {
  std::vector<float> all(own.size() * size_);
  std::ranges::copy(own, all.begin() + std::ssize(own) * rank_);
  gather_bytes(all.data(), own.size() * sizeof(float));
  return all;
}

std::vector<std::string> World::gather_text(const std::string& own) {
  const std::vector<std::size_t> sizes = gather(own.size());
  const std::size_t longest = std::ranges::max(sizes);
  std::string all(longest * size_, '\0');
  all.replace(longest * rank_, own.size(), own);
  gather_bytes(all.data(), longest);
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(longest * rank, sizes[rank]);
  return texts;
}

JobFiles World::root_files() {
  return JobFiles([this](const JobFiles::Look& look) {
    std::string answer = is_root() ? look() : "";
    answer.resize(from_root(answer.size()));
    if (peers_) peers_->broadcast(answer);
    return answer;
  });
}

bool World::any(bool own) { return std::ranges::max(gather(own ? 1 : 0)) == 1; }

std::vector<float> World::mean(std::span<const float> values) {
  if (size() == 1) return {values.begin(), values.end()};
  std::vector<double> sums(values.begin(), values.end());
  sum(sums);
  for (double& each : sums) each /= size();
  return {sums.begin(), sums.end()};
}

void World::sum(std::span<double> values) {
  if (peers_) peers_->sum(values);
}

Communicator& World::host_communicator(Channel channel) {
  CHECK(peers_) << "a plan for one rank has no collectives";
  return peers_->communicator(channel);
}

void World::end_job(const std::string& message, int status) {
  if (process_ == Process::guest) {
    abandon(message);
    throw MachineError(message);
  }
  std::fflush(stdout);
  if (peers_) peers_->control().end_job(message, status);
  poll_until(UnsavedWork::kMostSeconds, [] { return !UnsavedWork::exists(); });
  print_error(message);
  abort_with(status);
}

void World::await_end() {
  while (true) await([] { return false; });
}

}  // namespace learner::distributed

#ifdef __SANITIZE_ADDRESS__
// Open MPI leaks from modules that it has unloaded by then, so no suppression can name them.
extern "C" int __lsan_is_turned_off() {
  return learner::distributed::World::has_launcher() ? 1 : 0;
}
#endif
