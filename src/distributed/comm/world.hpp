#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/owned.hpp"
#include "base/shape.hpp"
#include "base/text_file.hpp"
#include "compiler/graph/topology.hpp"

namespace learner::distributed {

// Carries the messages of one stream of a plan.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Sends parts of `from` and receives parts of `to`, all at once.
  virtual void transfer(const compiler::Routes& routes, const std::byte* from, std::byte* to) = 0;
  // The same for floats, but it adds what it receives to `to`, in the order of the messages.
  virtual void add(const compiler::Routes& routes, const std::byte* from, std::byte* to) = 0;
};

// The ranks of the job. Its collectives are for small host data, and every rank calls them in the
// same order from its main thread. A wait ends the job once no rank has made progress for the
// stall timeout.
class World : Immovable {
 public:
  struct Alone {};

  static constexpr double kUsualStallTimeout = 600;

  // Whether learner owns the process, or is a library in another program. A guest never exits: when
  // the job ends, every wait on every rank throws. It starts MPI only if the program has not, and
  // MPI then ends with the process.
  enum class Process { own, guest };
  // Messages on one channel never queue behind those on the other.
  enum class Channel { background, foreground };

  // Whether mpirun or srun started this process.
  static bool has_launcher();
  // As in "Open MPI v4.1.4".
  static std::string library_version();

  // Without a launcher there is one rank, and MPI is not initialised.
  explicit World(double stall_timeout = kUsualStallTimeout, Process process = Process::own);
  // A job of only this rank, with the threads that it has in the whole job.
  World(Alone tag, const World& whole);
  // The same for a guest that has not joined its job, and need not.
  explicit World(Alone tag);
  // Waits for the other ranks. A rank that fails calls end_job instead.
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  int rank_on_host() const { return rank_on_host_; }
  // Derived from the host names, with all hosts in one rack.
  const compiler::Topology& topology() const { return topology_; }
  const std::string& host_name(int rank) const { return host_names_[rank]; }
  // "rank 2, host b".
  std::string describe(int rank) const;
  int core_share() const { return core_share_; }
  // This rank's part of the memory that its host has free now, minus a reserve for everything else.
  Index memory_share() const;

  double stall_timeout() const { return stall_timeout_; }
  // Polls `done`, which depends on other ranks, from any thread. An Error from it ends the job from
  // here: an exception would free memory that a collective still uses.
  void await(const std::function<bool()>& done);
  // Says that the compute threads are waiting for such a poll, so the poll may use their core.
  void set_idle(bool is_idle) { is_idle_ = is_idle; }

  // Each rank's value, by rank.
  template <class T>
  std::vector<T> gather(const T& own) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(size_, own);
    gather_bytes(all.data(), sizeof(T));
    return all;
  }
  template <class T>
  T from_root(const T& own) {
    return gather(own).front();
  }
  bool any(bool own);
  // Each rank's values, one rank after another. Every rank must give the same number of values.
  std::vector<float> gather_rows(const std::vector<float>& own);
  std::vector<std::string> gather_text(const std::string& own);
  void sum(std::span<double> values);
  std::vector<float> mean(std::span<const float> values);
  void barrier() { gather('\0'); }

  // Rank 0's files. Each use of them is a collective, and an error is thrown only on rank 0.
  JobFiles root_files();

  // For gradients in host memory. Its calls return when they are complete.
  Communicator& host_communicator(Channel channel);

  // Prints the message once for the whole job, and exits every rank with `status`.
  [[noreturn]] void end_job(const std::string& message, int status);
  // For a guest: makes the other ranks throw the message, because this rank will join no more
  // collectives.
  void abandon(const std::string& message);
  // For a guest whose process is ending: waits for the other ranks, and then uses MPI no more.
  void leave();
  bool has_left() const { return size_ > 1 && !peers_; }
  // Whether a guest's job has ended. Memory that a message may still use must then never be freed.
  bool has_ended() const;
  void throw_if_ended() const;
  // `duty` runs once, on any thread, when the job ends because of a failure. It must not wait for
  // long.
  void on_failure(std::function<void()> duty);

  // For a rank that knows that another has failed: waits for that rank's message to end the job.
  [[noreturn]] void await_end();

 private:
  class Peers;

  void gather_bytes(void* all, std::size_t bytes_each);

  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  int core_share_ = 1;
  bool uses_mpi_ = false;
  Process process_ = Process::own;
  std::vector<std::string> host_names_;
  compiler::Topology topology_;
  const double stall_timeout_;
  std::atomic<bool> is_idle_ = false;
  std::unique_ptr<Peers> peers_;  // Null on one rank.
};

}  // namespace learner::distributed
