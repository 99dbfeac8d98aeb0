#include "cli/commands.hpp"

#include <glog/logging.h>

#include <csignal>

#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/flags.hpp"

namespace learner::cli {
namespace {

struct Command {
  std::string name;
  void (*run)(World&);
  Usage usage;
};

std::vector<std::string> with_device_flags(std::vector<std::string> flags) {
  flags.insert(flags.end(),
               {"device", "gpu", "precision", "deterministic", "threads", "stall_timeout"});
  return flags;
}

std::vector<Command> commands() {
  return {
      {"train",
       train_command,
       {"learner [train] --solver F", "Trains a net.",
        with_device_flags({"solver", "weights", "snapshot", "set", "batch_size", "level", "stage",
                           "sigint_effect", "sighup_effect"})}},
      {"test",
       test_command,
       {"learner test --model F --weights F",
        "Scores a net; without --iterations, on every record exactly once.",
        with_device_flags(
            {"model", "weights", "iterations", "batch_size", "phase", "level", "stage"})}},
      {"time",
       time_command,
       {"learner time --model F", "Times each layer and the whole training step.",
        with_device_flags(
            {"model", "iterations", "batch_size", "input_shape", "phase", "level", "stage"})}},
      {"plan",
       plan_command,
       {"learner plan --model F", "Prints shapes, ops, memory and traffic, and runs nothing.",
        with_device_flags(
            {"model", "json", "batch_size", "input_shape", "phase", "level", "stage"})}},
      {"device_query",
       device_query_command,
       {"learner device_query", "Lists the devices.", {"gpu"}}},
      {"selftest",
       selftest_command,
       {"learner selftest", "Checks every op of a device against a plain reference.",
        with_device_flags({})}},
  };
}

std::string overview() {
  std::string text = "Usage: [mpirun -n N] learner COMMAND [FLAGS]\n\n";
  for (const Command& command : commands()) {
    text += fmt::format("  {:<14} {}\n", command.name, command.usage.summary);
  }
  return text + "\n`learner COMMAND --help` lists a command's flags.\n";
}

Command find_command(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  fail<UsageError>("unknown command \"{}\"{}", name, did_you_mean(name, names));
}

void run(World& world, int argc, char** argv) {
  const CommandLine line = parse_command_line(argc, argv);
  if (argc == 1) fail<UsageError>("no command was given\n{}", trim(overview()));
  const Command command = find_command(line.words.empty() ? "train" : line.words.front());
  if (line.wants_help) {
    if (world.is_root())
      fmt::print("{}", line.words.empty() ? overview() : help_text(command.usage));
    return;
  }
  if (line.words.size() > 1) {
    fail<UsageError>("unexpected \"{}\"; usage: {}", line.words[1], command.usage.synopsis);
  }
  check_flags(line, command.usage);
  world.set_stall_timeout(
      positive("stall_timeout", FLAGS_stall_timeout).value_or(FLAGS_stall_timeout));
  if (!world.is_root()) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_ERROR);
  start_logging(argv[0]);
  command.run(world);
}

}  // namespace

int run_learner(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file size limit then fails like any other.
  std::optional<World> world;
  try {
    run(world.emplace(), argc, argv);
    return 0;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    if (world) world->end_job(failure.message, failure.status);
    print_error(failure.message);
    return failure.status;
  }
}

}  // namespace learner::cli
