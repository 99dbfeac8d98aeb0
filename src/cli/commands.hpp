#pragma once

#include <optional>

#include "caffe.pb.h"
#include "comm/world.hpp"

namespace learner::cli {

// Each runs on every rank, reads the flags, and throws if it fails.
void train_command(World& world);
void test_command(World& world);
void predict_command(World& world);
void extract_command(World& world);
void time_command(World& world);
void plan_command(World& world);
void export_command(World& world);
void device_query_command(World& world);
void selftest_command(World& world);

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
[[noreturn]] void end_failed_job(World& world);

// The whole `main` of `learner`.
int run_learner(int argc, char** argv);

}  // namespace learner::cli
