#include "cli/commands.hpp"

#include <glog/logging.h>

#include <csignal>

#include "base/notices.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/flags.hpp"
#include "cli/signals.hpp"
#include "cli/spread.hpp"
#include "launch/slurm.hpp"

namespace learner::cli {
namespace {

struct Command {
  std::string name;
  Usage usage;  // Without a summary, it is not for users.
  void (*run_on_rank)(World&) = nullptr;
  int (*run_outside)(const std::vector<std::string>&) = nullptr;
  bool opens_device = true;
};

using Flags = std::vector<std::string>;

Flags operator+(Flags flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

std::vector<Command> commands() {
  const Flags device{"device",     "gpu",     "precision",    "deterministic",
                     "cuda_graph", "threads", "stall_timeout"};
  const Flags net{"batch_size", "global_batch", "level", "stage", "ddl"};
  const Flags memory{"memory_limit", "lms", "lms_frac"};
  const Flags exchange{"sync_bn", "compress", "factor_exchange"};
  return {
      {"train",
       {"learner [train] --solver F", "Trains a net.",
        Flags{"solver", "weights", "snapshot", "overwrite", "set", "epochs", "sigint_effect",
              "sighup_effect"} +
            net + exchange + memory + device},
       train_command},
      {"test",
       {"learner test --model F --weights F",
        "Scores a net; without --iterations, on every record exactly once.",
        Flags{"model", "weights", "iterations", "phase"} + net + exchange + memory + device},
       test_command},
      {"predict",
       {"learner predict --model F --weights F --images DIR|LIST",
        "Writes CSV with a row for each image: its best classes, or a blob's values.",
        Flags{"model", "weights", "images", "root_folder", "labels", "top_k", "blob", "output",
              "mean_value", "mean_file", "scale", "rgb", "batch_size", "level", "stage",
              "memory_limit"} +
            device},
       predict_command},
      {"time",
       {"learner time --model F", "Times each op, each layer and the whole training step.",
        Flags{"model", "iterations", "input_shape", "data_only", "trace", "phase"} + net +
            exchange + memory + device},
       time_command},
      {.name = "plan",
       .usage = {"learner plan --model F | --solver F",
                 "Prints shapes, ops, memory and traffic, and runs nothing.",
                 Flags{"model", "solver", "json", "input_shape", "phase", "step_ms", "link_gbps",
                       "latency_us", "max_batch"} +
                     net + exchange + memory + device},
       .run_on_rank = plan_command,
       .opens_device = false},
      {.name = "launch",
       .usage = {"learner launch [-H HOSTS | --hostfile F | --rankfile F] [-n N] -- ARGUMENTS",
                 "Checks the hosts, lays the ranks out, and starts mpirun.",
                 {"H", "hostfile", "rankfile", "n", "restarts", "dry_run"}},
       .run_outside = launch_command},
      {.name = "describe_host",
       .usage = {"learner describe_host [DATABASE NET]...", "", {}},
       .run_outside = describe_host_command},
      {.name = "device_query",
       .usage = {"learner device_query", "Lists the devices.", {"gpu"}},
       .run_on_rank = device_query_command,
       .opens_device = false},
      {"selftest",
       {"learner selftest", "Checks every op of a device against a plain reference.",
        Flags{"ddl"} + device},
       selftest_command},
  };
}

std::string overview() {
  std::string text = "Usage: [mpirun -n N] learner COMMAND [FLAGS]\n\n";
  for (const Command& command : commands()) {
    if (command.usage.summary.empty()) continue;
    text += fmt::format("  {:<14} {}\n", command.name, command.usage.summary);
  }
  return text + "\n`learner COMMAND --help` lists a command's flags.\n";
}

Command find_command(const CommandLine& line) {
  const std::string name = line.words.empty() ? "train" : line.words.front();
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  fail<UsageError>("unknown command \"{}\"{}", name, did_you_mean(name, names));
}

void check_usage(const CommandLine& line, const Command& command) {
  if (line.words.size() > 1 && command.run_on_rank != nullptr) {
    fail<UsageError>("unexpected \"{}\"; usage: {}", line.words[1], command.usage.synopsis);
  }
  check_flags(line, command.usage);
  positive("stall_timeout", FLAGS_stall_timeout);
}

// A command that runs on ranks makes the world, which then outlives any error.
int run(const char* program, const std::vector<std::string>& arguments,
        std::optional<World>& world) {
  if (arguments.empty()) fail<UsageError>("no command was given\n{}", trim(overview()));
  const CommandLine line = parse_command_line(arguments);
  const Command command = find_command(line);
  if (line.wants_help) {
    if (!world.emplace().is_root()) return 0;
    fmt::print("{}", line.words.empty() ? overview() : help_text(command.usage));
    return 0;
  }
  check_usage(line, command);
  start_logging(program);
  if (command.run_outside != nullptr) {
    return command.run_outside({line.words.begin() + 1, line.words.end()});
  }
  if (command.opens_device) {
    if (const std::optional<int> status = start_ranks_for_gpus(arguments)) return *status;
  }
  if (command.run_on_rank == train_command) handle_snapshot_signals();
  world.emplace(FLAGS_stall_timeout);
  if (world->is_root()) send_notice(Notice::started);
  if (!world->is_root()) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_ERROR);
  if (command.opens_device && world->size() == 1) launch::check_is_slurms_only_task();
  check_same_flags(*world, command.name);
  command.run_on_rank(*world);
  return 0;
}

}  // namespace

JobKind read_job_arguments(const std::vector<std::string>& arguments) {
  const CommandLine line = parse_command_line(arguments);
  const Command command = find_command(line);
  if (command.run_on_rank == nullptr) fail<UsageError>("`{}` does not run on ranks", command.name);
  check_usage(line, command);
  if (command.run_on_rank == predict_command) return {};
  return {command.run_on_rank == train_command,
          command.run_on_rank == test_command ? caffe::TEST : caffe::TRAIN};
}

void end_failed_job(World& world) {
  const Failure failure = current_failure();
  if (failure.would_repeat) send_notice(Notice::hopeless);
  world.end_job(failure.message, failure.status);
}

int run_learner(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file size limit then fails like any other.
  std::optional<World> world;
  try {
    return run(argv[0], {argv + 1, argv + argc}, world);
  } catch (const std::exception&) {
    const Failure failure = current_failure();

    try {
      // Wrong usage is found before the ranks have met, and they meet to say it only once.
      if (!world && failure.status == 2) world.emplace();
    } catch (const Error& error) {
      print_error(error.what());
    }
    if (world) end_failed_job(*world);
    print_error(failure.message);
    return failure.status;
  }
}

}  // namespace learner::cli
