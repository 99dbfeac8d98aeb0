#include "cli/commands.hpp"

#include <glog/logging.h>

#include <csignal>

#include "backend/cuda/cuda.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/flags.hpp"
#include "cli/installation.hpp"
#include "cli/python.hpp"
#include "distributed/comm/environment.hpp"
#include "distributed/launch/layout.hpp"

namespace learner::cli {

using distributed::World;

namespace {

SignalEffect effect(const char* flag, const std::string& value) {
  return static_cast<SignalEffect>(choice(flag, value, {"none", "stop", "snapshot"}));
}

std::string overview() {
  std::string text = "Usage: [mpirun -n N] learner COMMAND [FLAGS]\n\nCommands:\n";
  for (const Command& command : commands()) {
    if (command.usage.summary.empty()) continue;
    text += fmt::format("  {:<14} {}\n", command.name, command.usage.summary);
  }
  return text +
         "\n`learner COMMAND --help` lists a command's flags, and `learner --version` the "
         "libraries.\n";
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
  if (line.wants_help || line.wants_version) {
    if (!world.emplace().is_root()) return 0;
    const std::string help = line.words.empty() ? overview() : help_text(command.usage);
    fmt::print("{}", line.wants_help ? help : version_text());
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
  if (world->is_root()) distributed::send_notice(distributed::Notice::started);
  if (!world->is_root()) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_ERROR);
  if (command.opens_device && world->size() == 1) distributed::launch::check_is_only_task();
  check_same_flags(*world, command.name);
  command.run_on_rank(*world);
  return 0;
}

}  // namespace

void handle_snapshot_signals() {
  effect("sigint_effect", FLAGS_sigint_effect);
  handle_signal(SIGHUP, effect("sighup_effect", FLAGS_sighup_effect));
  handle_signal(SIGUSR1, SignalEffect::snapshot);
  handle_signal(SIGUSR2, SignalEffect::stop);
  // Ctrl-C also ends the `tee` that reads the log.
  handle_signal(SIGPIPE, SignalEffect::none);
}

void handle_stop_signals() {
  handle_signal(SIGINT, effect("sigint_effect", FLAGS_sigint_effect));
  handle_signal(SIGTERM, SignalEffect::stop);
}

void handle_launcher_signals(bool trains) {
  const bool survives_hangup = trains || is_ignored(SIGHUP);
  handle_snapshot_signals();
  handle_stop_signals();
  if (!survives_hangup) handle_signal(SIGHUP, SignalEffect::stop);
}

JobKind read_job_arguments(const std::vector<std::string>& arguments) {
  const CommandLine line = parse_command_line(arguments);
  const Command command = find_command(line);
  if (command.run_on_rank == nullptr)
    fail<UsageError>("`{}` does not run on several ranks", command.name);
  check_usage(line, command);
  if (command.run_on_rank == predict_command || command.run_on_rank == export_command) return {};
  return {command.run_on_rank == train_command,
          command.run_on_rank == test_command || command.run_on_rank == extract_command
              ? caffe::TEST
              : caffe::TRAIN};
}

void end_failed_job(World& world) {
  const Failure failure = current_failure();
  if (failure.would_repeat) distributed::send_notice(distributed::Notice::not_retryable);
  world.end_job(failure.message, failure.status);
}

int run_learner(int argc, char** argv) {
  reserve_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file size limit then fails like any other.
  if (World::has_launcher()) backend::cuda::set_default_environment();
  gflags::SetArgv(argc, const_cast<const char**>(argv));
  allow_python_layers();
  std::optional<World> world;
  try {
    const int status = run(argv[0], {argv + 1, argv + argc}, world);
    finish_standard_output();
    return status;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    try {
      // Usage errors are found before the ranks have connected, so they connect to print the error
      // only once.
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
