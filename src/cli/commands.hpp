#pragma once

#include <optional>

#include "caffe/format/schema.hpp"
#include "cli/command_line.hpp"
#include "distributed/comm/world.hpp"

namespace learner::cli {

// Each runs on every rank, reads the flags, and throws if it fails.
void train_command(distributed::World& world);
void test_command(distributed::World& world);
void predict_command(distributed::World& world);
void extract_command(distributed::World& world);
void time_command(distributed::World& world);
void plan_command(distributed::World& world);
void export_command(distributed::World& world);
void device_query_command(distributed::World& world);
void selftest_command(distributed::World& world);

// These run outside any job. They take the words after their name, and give the exit status.
int launch_command(const std::vector<std::string>& words);
int report_command(const std::vector<std::string>& words);
int describe_host_command(const std::vector<std::string>& words);

// If --gpu names several GPUs and no launcher is there, runs the same arguments on a rank for each,
// and gives that job's exit status.
std::optional<int> start_ranks_for_gpus(const std::vector<std::string>& arguments);

// What a launcher must know of a command.
struct JobKind {
  bool trains = false;
  // The phase that it takes --model in, or none if it reads no database of the net.
  std::optional<caffe::Phase> usual_phase = {};
};

// Sets and checks the flags of a job that is yet to be started.
JobKind read_job_arguments(const std::vector<std::string>& arguments);

// Ends the job for the exception that is being handled.
[[noreturn]] void end_failed_job(distributed::World& world);

// The whole `main` of `learner`.
int run_learner(int argc, char** argv);

struct Command {
  std::string name;
  Usage usage;  // Without a summary, it is not for users.
  void (*run_on_rank)(distributed::World&) = nullptr;
  int (*run_outside)(const std::vector<std::string>&) = nullptr;
  bool opens_device = true;
};

std::vector<Command> commands();

// What signals do to `learner`.

// Those that never end a training rank. It comes before all else, for the sake of early ones.
void handle_snapshot_signals();

// SIGINT and SIGTERM. Until this call they end a job at once, which has nothing to lose yet.
void handle_stop_signals();

// For the process that starts mpirun. A job that does not train has nothing to save.
void handle_launcher_signals(bool trains);

}  // namespace learner::cli
