#include "comm/world.hpp"

#include <glog/logging.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "comm/control.hpp"
#include "comm/cores.hpp"

namespace learner {
namespace {

// A wait outlasts the control thread's timeout, whose message can name the silent rank.
constexpr double kGraceSeconds = 5;
// One MPI_Test moves a few fragments of a message, so several are made for each sleep.
constexpr int kTestsPerPoll = 8;

bool started_by_launcher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

template <class T>
std::vector<T> gather_at_start(const T& own, MPI_Comm comm, int size) {
  std::vector<T> all(size);
  mpi::check(MPI_Allgather(&own, sizeof(T), MPI_BYTE, all.data(), sizeof(T), MPI_BYTE, comm),
             "MPI_Allgather");
  return all;
}

std::vector<std::string> rank_names(int size) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::vector<std::string> names;
  for (const auto& name : gather_at_start(host, MPI_COMM_WORLD, size)) {
    names.push_back(fmt::format("rank {}, host {}", names.size(), name.data()));
  }
  return names;
}

}  // namespace

class World::Peers : public Communicator {
 public:
  explicit Peers(World& world)
      : world_(world), control_(rank_names(world.size_), world.stall_timeout_) {}

  void all_reduce(float* values, Index count) override {
    for (Index done = 0; done < count; done += INT32_MAX) {
      const int part = static_cast<int>(std::min<Index>(count - done, INT32_MAX));
      complete("MPI_Iallreduce of gradients", [&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, values + done, part, MPI_FLOAT, MPI_SUM,
                              gradients_.get(), request);
      });
    }
  }

  void sum(std::span<double> values) {
    complete("MPI_Iallreduce", [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()),
                            MPI_DOUBLE, MPI_SUM, small_.get(), request);
    });
  }

  void gather(void* all, std::size_t bytes_each) {
    complete("MPI_Iallgather", [&](MPI_Request* request) {
      return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, static_cast<int>(bytes_each), MPI_BYTE,
                            small_.get(), request);
    });
  }

  Control& control() { return control_; }

 private:
  template <class Start>
  void complete(const char* call, Start start) {
    MPI_Request request = MPI_REQUEST_NULL;
    world_.await(call, [&] {
      const std::lock_guard turn(mpi::turn());
      if (request == MPI_REQUEST_NULL) mpi::check(start(&request), call);
      int done = 0;
      for (int i = 0; i < kTestsPerPoll && done == 0; ++i) {
        mpi::check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
      }
      return done != 0;
    });
  }

  World& world_;
  mpi::Comm gradients_{mpi::Comm::Span::all_ranks};
  mpi::Comm small_{mpi::Comm::Span::all_ranks};
  Control control_;
};

World::World() : has_launcher_(started_by_launcher()) {
  const CoreSet cores = reclaim_cores();
  std::vector<CoreSet> cores_on_host{cores};
  if (has_launcher_) {
    int provided = 0;
    mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init");
    if (provided < MPI_THREAD_SERIALIZED) fail("this MPI was built without support for threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    const mpi::Comm host(mpi::Comm::Span::this_host);
    rank_on_host_ = host.rank();
    ranks_on_host_ = host.size();
    cores_on_host = gather_at_start(cores, host.get(), host.size());
  }
  core_share_ = learner::core_share(cores, cores_on_host, core_quota());
  if (size_ > 1) peers_ = std::make_unique<Peers>(*this);
}

World::~World() {
  barrier();
  peers_.reset();
  if (has_launcher_) MPI_Finalize();
}

void World::await(const char* what, const std::function<bool()>& done) {
  try {
    if (poll_until(stall_timeout() + kGraceSeconds, done)) return;
    fail("{} waited {:g} seconds for the other ranks (--stall_timeout)", what, stall_timeout());
  } catch (const Error& error) {
    end_job(error.what(), 1);
  }
}

void World::gather_bytes(void* all, std::size_t bytes_each) {
  if (peers_) peers_->gather(all, bytes_each);
}

void World::sum(std::span<double> values) {
  if (peers_) peers_->sum(values);
}

Communicator& World::host_communicator() {
  CHECK(peers_) << "a plan for one rank has no collectives";
  return *peers_;
}

void World::end_job(const std::string& message, int status) {
  std::fflush(stdout);
  if (peers_) peers_->control().end_job(message, status);
  print_error(message);
  _exit(status);
}

void World::await_end() {
  std::this_thread::sleep_for(std::chrono::duration<double>(stall_timeout()));
  end_job("another rank failed and did not say why", 1);
}

}  // namespace learner
