#include <glog/logging.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "backend/cuda/cuda.hpp"
#include "base/text.hpp"
#include "caffe/format/solver_spec.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "cli/installation.hpp"
#include "distributed/launch/layout.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::cli {
namespace {

using distributed::launch::Host;
using distributed::launch::Machine;
using distributed::launch::RankFile;

constexpr double kMostSurveySeconds = 60;

distributed::launch::CommandWords own_program(const std::vector<std::string>& arguments) {
  distributed::launch::CommandWords words{std::filesystem::read_symlink("/proc/self/exe")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

caffe::SolverSpec job_solver() {
  return FLAGS_solver.empty() ? caffe::SolverSpec{} : chosen_solver({});
}

// For each database of the job, its name and the file that names it.
std::vector<std::string> named_databases(std::optional<caffe::Phase> usual_phase) {
  if (!usual_phase) return {};
  std::vector<caffe::NetSpec> nets;
  if (!FLAGS_solver.empty()) {
    const caffe::SolverSpec solver = job_solver();
    nets = caffe::test_nets(solver);
    nets.push_back(caffe::train_net(solver));
  } else if (!FLAGS_model.empty() && !is_given("input_shape")) {
    nets.push_back(chosen_net(*usual_phase, {}).spec);
  }
  std::set<std::pair<std::string, std::string>> databases;
  for (const caffe::NetSpec& net : nets) {
    for (const caffe::LayerSpec& layer : net.layers) {
      const std::string& source = layer.param.data_param().source();
      if (!source.empty()) databases.insert({source, layer.origin.file()});
    }
  }
  std::vector<std::string> words;
  for (const auto& [name, file] : databases) words.insert(words.end(), {name, file});
  return words;
}

// A job that is about to start. Its flags are set.
struct Job {
  std::vector<std::string> arguments;
  JobKind kind = read_job_arguments(arguments);
  distributed::launch::Mpirun mpirun = {};
};

// A dry run contacts no host, and assumes that each is like this one.
std::vector<Machine> machines_of(const Job& job, const std::vector<Host>& hosts) {
  const bool is_local = std::ranges::all_of(hosts, distributed::launch::is_this_host);
  if (is_local || FLAGS_dry_run) {
    const Machine machine = distributed::launch::this_machine(backend::cuda::gpu_addresses());
    LOG_IF(INFO, !is_local) << "Assuming that each host is like this one: " << to_string(machine);
    return {hosts.size(), machine};
  }
  std::vector<std::string> probe = named_databases(job.kind.usual_phase);
  probe.insert(probe.begin(), {"describe_host", "--"});
  return survey_hosts(job.mpirun, hosts, own_program(probe),
                      std::min<double>(FLAGS_stall_timeout, kMostSurveySeconds));
}

// For each machine, the GPUs that its ranks will take, in order. None for a job on CPUs.
std::vector<std::vector<int>> gpus_of(const std::vector<Machine>& machines) {
  std::vector<std::vector<int>> gpus(machines.size());
  if (std::ranges::all_of(machines, [](const Machine& m) { return m.gpus.empty(); })) return gpus;
  const caffe::SolverParameter solver = job_solver().param;
  if (device_options(solver).kind == engine::DeviceOptions::Kind::cpu) return gpus;
  for (std::size_t i = 0; i < machines.size(); ++i) {
    const auto visible = static_cast<int>(machines[i].gpus.size());
    if (visible > 0) gpus[i] = backend::cuda::usable_gpus(device_options(solver).gpus, visible);
  }
  return gpus;
}

// The number of ranks that the flags ask for.
std::optional<int> wanted_ranks(const std::vector<Host>& hosts, std::optional<int> given) {
  if (given > compiler::Grid::kMostRanks)
    fail<UsageError>("-n is at most {}", compiler::Grid::kMostRanks);
  const std::optional<compiler::Grid> grid = ddl_options().grid;
  if (!grid) return given;
  if (grid->hosts() != std::ssize(hosts) || given.value_or(grid->ranks()) != grid->ranks()) {
    fail("--ddl says {}, which is {} on {}, but the job has {}{}", compiler::grid_name(*grid),
         counted(grid->ranks(), "rank"), counted(grid->hosts(), "host"),
         given ? counted(*given, "rank") + " on " : "", counted(std::ssize(hosts), "host"));
  }
  return grid->ranks();
}

// Without a number, a host gets a rank for each of its slots, or GPUs, or sockets.
RankFile find_layout(const Job& job, const std::vector<Host>& hosts, std::optional<int> given) {
  const std::optional<int> wanted = wanted_ranks(hosts, given);
  const std::vector<Machine> machines = machines_of(job, hosts);
  const std::vector<std::vector<int>> gpus = gpus_of(machines);
  std::vector<int> counts(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    const Index sockets = std::ranges::count_if(machines[i].sockets, [](int n) { return n > 0; });
    const Index on_cpus = wanted ? *wanted : sockets;
    counts[i] = hosts[i].slots.value_or(gpus[i].empty() ? on_cpus : std::ssize(gpus[i]));
    // A scheduler's slots are often cores.
    if (!gpus[i].empty()) counts[i] = std::min<Index>(counts[i], std::ssize(gpus[i]));
  }
  if (wanted) counts = distributed::launch::deal_ranks(*wanted, counts);
  std::vector<std::vector<std::string>> slots(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i)
    slots[i] = slots_for(machines[i], counts[i], gpus[i]);
  return place_ranks(hosts, slots);
}

RankFile checked_rank_file(const Job& job, std::optional<int> given) {
  RankFile ranks = distributed::launch::read_rank_file(own_or_shipped(FLAGS_rankfile));
  if (given > std::ssize(ranks)) {
    fail("-n is {}, but {} has {}", *given, FLAGS_rankfile, counted(std::ssize(ranks), "rank"));
  }
  ranks.resize(given.value_or(ranks.size()));
  const std::vector<Host> hosts = hosts_of(ranks);
  const std::vector<Machine> machines = machines_of(job, hosts);
  for (distributed::launch::Placement& placement : ranks) {
    const auto host = std::ranges::find(hosts, placement.host, &Host::name);
    if (!FLAGS_dry_run || is_this_host(*host))
      placement.slot = slot_on(placement, machines[host - hosts.begin()]);
  }
  return ranks;
}

std::vector<Host> chosen_hosts() {
  if (is_given("hostfile")) return distributed::launch::read_hostfile(FLAGS_hostfile);
  std::vector<Host> hosts = is_given("H") ? distributed::launch::parse_hosts(FLAGS_H)
                                          : distributed::launch::slurm_hosts();
  if (hosts.empty()) hosts.push_back({"localhost"});
  return hosts;
}

// Unlike `auto`, `latest` never starts a fresh run.
std::vector<std::string> resuming(std::vector<std::string> arguments) {
  std::erase(arguments, "--");
  arguments.emplace_back("--snapshot=latest");
  return arguments;
}

int run_with_restarts(const Job& job, const distributed::launch::WrittenRankFile& file) {
  constexpr double kLongestPause = 60;
  handle_launcher_signals(job.kind.trains);
  distributed::launch::ask_for_notices();
  bool has_snapshot = false;
  double pause = 1;
  for (int restarts = 0;; pause = std::min(2 * pause, kLongestPause)) {
    const distributed::launch::Outcome outcome = distributed::launch::supervise(
        job.mpirun.command(file,
                           own_program(has_snapshot ? resuming(job.arguments) : job.arguments)),
        FLAGS_stall_timeout);
    if (outcome.is_final || restarts++ == FLAGS_restarts) return outcome.status;
    has_snapshot = has_snapshot || outcome.has_snapshot;
    LOG(WARNING) << fmt::format(
        "The job failed. Restart {} of {} follows in {:g} s, {}", restarts, FLAGS_restarts, pause,
        has_snapshot ? "from the last snapshot"
                     : "from where it began, because it has no snapshot yet");
    if (!distributed::launch::pause_unless_stopped(pause)) return outcome.status;
  }
}

int start(const Job& job, const RankFile& ranks) {
  distributed::launch::WrittenRankFile file(ranks, FLAGS_rankfile);
  if (!FLAGS_dry_run) return run_with_restarts(job, file);
  file.keep();
  fmt::print("{}\n", distributed::launch::quote_for_shell(
                         job.mpirun.command(file, own_program(job.arguments))));
  return 0;
}

}  // namespace

int launch_command(const std::vector<std::string>& words) {
  if (distributed::World::has_launcher())
    fail<UsageError>("`learner launch` starts mpirun itself; run it without mpirun");
  distributed::launch::check_is_only_task();
  const std::array sources{"H", "hostfile", "rankfile"};
  if (std::ranges::count_if(sources, is_given) > 1) {
    fail<UsageError>("give only one of -H, --hostfile and --rankfile");
  }
  const std::optional<int> ranks = positive("n", FLAGS_n);
  if (FLAGS_restarts < 0)
    fail<UsageError>("--restarts is {}; it must be at least 0", FLAGS_restarts);
  std::vector<std::string> arguments = words;
  if (!arguments.empty() && Path(arguments.front()).filename() == "learner") {
    arguments.erase(arguments.begin());
  }
  if (arguments.empty()) fail<UsageError>("give the job's arguments after --, as in -- --solver S");
  const Job job{arguments};
  if (is_given("rankfile")) return start(job, checked_rank_file(job, ranks));
  return start(job, find_layout(job, chosen_hosts(), ranks));
}

std::optional<int> start_ranks_for_gpus(const std::vector<std::string>& arguments) {
  if (distributed::World::has_launcher() || FLAGS_gpu.empty()) return std::nullopt;
  const int visible =
      FLAGS_device == "cpu" ? 0 : static_cast<int>(backend::cuda::visible_gpus().gpus.size());
  const int ranks = backend::cuda::requested_gpus(FLAGS_gpu, visible);
  // A single rank can report by itself that there is no GPU.
  if (ranks < 2 || (visible == 0 && device_options().kind == engine::DeviceOptions::Kind::cuda))
    return std::nullopt;
  distributed::launch::check_is_only_task();
  const Job job{arguments};
  return start(job, find_layout(job, {{"localhost"}}, ranks));
}

int describe_host_command(const std::vector<std::string>& words) {
  std::vector<std::string> lacks;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) {
    try {
      find_named_path(words[i], words[i + 1], "the database");
    } catch (const Error& error) {
      lacks.emplace_back(error.what());
    }
  }
  fmt::print("{}", distributed::launch::describe_host(
                       distributed::launch::this_machine(backend::cuda::gpu_addresses()), lacks));
  return 0;
}

}  // namespace learner::cli
