#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::distributed::launch {
namespace {

constexpr std::string_view kMark = "learner-host ";

// A shell runs the probe, so that a host without it answers too. Each line is marked with its rank.
constexpr const char* kWrapper =
    R"("$0" "$@" 2>&1 | sed "s/^/learner-host $OMPI_COMM_WORLD_RANK /")";

struct Answer {
  Machine machine;
  std::vector<std::string> lacks;
  std::string noise;
};

void take_line(const std::string& line, Answer& answer) {
  std::istringstream words(line);
  std::string kind;
  words >> kind;
  if (kind == "sockets") {
    answer.machine.sockets.assign(std::istream_iterator<int>(words), {});
  } else if (CoreRange near{}; kind == "gpu" && words >> near.first >> near.count) {
    answer.machine.gpus.push_back(near);
  } else if (kind == "lacks") {
    answer.lacks.emplace_back(trim(line.substr(kind.size())));
  } else {
    answer.noise += " " + line;
  }
}

std::vector<Answer> read_answers(const std::string& output, std::size_t hosts) {
  std::vector<Answer> answers(hosts);
  for (const std::string& line : split(output, '\n')) {
    if (!line.starts_with(kMark)) continue;
    std::istringstream words(line.substr(kMark.size()));
    std::string rest;
    if (std::size_t host = 0;
        words >> host && host < hosts && std::getline(words >> std::ws, rest)) {
      take_line(rest, answers[host]);
    }
  }
  return answers;
}

Captured ask(const Mpirun& mpirun, const std::vector<Host>& hosts, const CommandWords& probe,
             double seconds) {
  const WrittenRankFile file(place_ranks(hosts, {hosts.size(), {"S*"}}));
  CommandWords program{"sh", "-c", kWrapper};
  program.insert(program.end(), probe.begin(), probe.end());
  return run_captured(mpirun.command(file, program), seconds);
}

// mpirun puts its message between lines of dashes. If ssh or the remote shell has printed something
// before that, its last line is the cause, and any earlier ones are a banner.
std::string reason_in(const std::string& output) {
  const std::size_t rule = output.find("-----");
  const std::vector<std::string> before = split(trim(output.substr(0, rule)), '\n');
  if (!before.empty()) return std::string(trim(before.back()));
  const std::size_t start = output.find('\n', rule);
  if (start == std::string::npos) return "it gave no reason";
  const std::size_t end = std::min(output.find("\n\n", start), output.find("\n-----", start));
  return fmt::format("{}", fmt::join(split(output.substr(start, end - start), '\n'), " "));
}

std::string about(const Host& host) {
  return fmt::format("{}{}host {}", host.where, host.where.empty() ? "" : ": ", host.name);
}

// mpirun does not say which host has failed, so the list is halved until one is left.
[[noreturn]] void blame_a_host(const Mpirun& mpirun, std::vector<Host> hosts, Captured failure,
                               const CommandWords& probe, double seconds) {
  LOG_IF(INFO, hosts.size() > 1) << "Not every host has answered; checking which one has not";
  while (hosts.size() > 1) {
    const auto middle = hosts.begin() + std::ssize(hosts) / 2;
    std::vector<Host> half(hosts.begin(), middle);
    Captured result = ask(mpirun, half, probe, seconds);
    if (result.has_succeeded) {
      half.assign(middle, hosts.end());
      result = ask(mpirun, half, probe, seconds);
    }
    if (result.has_succeeded) {
      fail(
          "mpirun can start a process on each host, but not on all at once: {}. Each host must be "
          "able to ssh to the others",
          reason_in(failure.output));
    }
    hosts = std::move(half);
    failure = std::move(result);
  }
  fail("{}: mpirun cannot start a process there: {}", about(hosts.front()),
       reason_in(failure.output));
}

}  // namespace

std::vector<Machine> survey_hosts(const Mpirun& mpirun, const std::vector<Host>& hosts,
                                  const CommandWords& probe, double timeout_seconds) {
  const Captured result = ask(mpirun, hosts, probe, timeout_seconds);
  if (!result.has_succeeded) blame_a_host(mpirun, hosts, result, probe, timeout_seconds);
  std::vector<Machine> machines;
  std::vector<std::string> faults;
  for (const Answer& answer : read_answers(result.output, hosts.size())) {
    const std::string host = about(hosts[machines.size()]);
    if (answer.machine.all_cores().count < 1) {
      faults.push_back(fmt::format("{} cannot run {}:{}", host, probe.front(), answer.noise));
    }
    for (const std::string& lack : answer.lacks)
      faults.push_back(fmt::format("{}: {}", host, lack));
    machines.push_back(answer.machine);
  }
  if (!faults.empty()) fail("{}", join_first(faults, "; ", "and "));
  return machines;
}

std::string describe_host(const Machine& machine, const std::vector<std::string>& lacks) {
  std::string text = fmt::format("sockets {}\n", fmt::join(machine.sockets, " "));
  for (const CoreRange near : machine.gpus)
    text += fmt::format("gpu {} {}\n", near.first, near.count);
  for (const std::string& lack : lacks) text += fmt::format("lacks {}\n", lack);
  return text;
}

}  // namespace learner::distributed::launch
