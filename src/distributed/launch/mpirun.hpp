#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/owned.hpp"
#include "distributed/launch/layout.hpp"

namespace learner::distributed::launch {

// A program on the PATH, and its arguments. No shell reads them.
using CommandWords = std::vector<std::string>;

std::optional<Path> find_on_path(const std::string& program);

// Starts it with its standard error in `log`. No signal from a terminal reaches it.
pid_t start_in_own_session(const CommandWords& command, int log);
// Kills every remaining process that such a process has started.
void kill_session(pid_t leader);

struct Captured {
  bool has_succeeded;
  std::string output;  // Standard output and standard error together.
};

// It is stopped after `seconds`.
Captured run_captured(const CommandWords& command, double seconds);

// As it would be typed into a shell.
std::string quote_for_shell(const CommandWords& command);

// A rank file that mpirun can read. It is deleted with the object, unless it is kept.
class WrittenRankFile : Immovable {
 public:
  // If the user's `original` already has exactly this text, that file is used.
  explicit WrittenRankFile(const RankFile& ranks, const Path& original = {});
  ~WrittenRankFile();

  const Path& path() const { return path_; }
  const RankFile& ranks() const { return ranks_; }
  void keep() { is_temporary_ = false; }

 private:
  Path path_;
  RankFile ranks_;
  bool is_temporary_ = false;
};

// The mpirun on the PATH.
class Mpirun {
 public:
  // Throws unless it is from Open MPI.
  Mpirun();

  // Runs `program` on those ranks, with this process's environment.
  CommandWords command(const WrittenRankFile& file, const CommandWords& program) const;

 private:
  std::string program_;
  int version_ = 0;
  // For Open MPI 4. In version 5, our options take precedence.
  std::map<std::string, std::string> parameters_;
};

// Asks each host what it has, by running `probe` there: a program that prints describe_host.
// Throws, naming the hosts, unless each can be reached, can run it, and lacks nothing.
std::vector<Machine> survey_hosts(const Mpirun& mpirun, const std::vector<Host>& hosts,
                                  const CommandWords& probe, double timeout_seconds);

// `lacks` are messages about what this host does not have.
std::string describe_host(const Machine& machine, const std::vector<std::string>& lacks);

// How one run of mpirun ended.
struct Outcome {
  int status = 1;             // 0, 1 or 2.
  bool has_snapshot = false;  // The run has a snapshot under its prefix.
  bool is_final = false;      // It succeeded, was stopped, or would fail again.
};

// Makes the ranks of all commands that are built from now on send notices.
void ask_for_notices();

// Runs mpirun detached from the terminal, copies its standard error, and passes on the requests
// that this process gets as signals. A job that has failed leaves no process on this host.
Outcome supervise(const CommandWords& mpirun, double stall_timeout);

// False if a signal asks to stop meanwhile.
bool pause_unless_stopped(double seconds);

}  // namespace learner::distributed::launch
