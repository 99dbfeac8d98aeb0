#include <glog/logging.h>

#include <algorithm>
#include <numeric>

#include "backend/cuda/cuda.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "compiler/graph/topology.hpp"
#include "distributed/launch/layout.hpp"

namespace learner::cli {
namespace {

void print_rank_file(const std::vector<std::string>& words) {
  const compiler::Grid grid = compiler::parse_grid(words[0]);
  const std::vector<distributed::launch::Host> hosts =
      distributed::launch::parse_hosts(words.size() > 1 ? words[1] : "localhost");
  if (std::ssize(hosts) != grid.hosts()) {
    fail<UsageError>(
        "the topology {} has {}, but the list has {}; name each host once, rack by rack", words[0],
        counted(grid.hosts(), "host"), words.size() > 1 ? hosts.size() : 0);
  }
  const distributed::launch::Machine machine =
      distributed::launch::this_machine(backend::cuda::gpu_addresses());
  LOG_IF(INFO, !std::ranges::all_of(hosts, distributed::launch::is_this_host))
      << "Assuming that each host has " << to_string(machine);
  const int ranks = grid.sizes.front();
  std::vector<int> gpus(machine.gpus.size());
  std::iota(gpus.begin(), gpus.end(), 0);
  LOG_IF(WARNING, !gpus.empty() && std::ssize(gpus) < ranks) << fmt::format(
      "This machine has {} for {} ranks, so the cores are divided without regard to the GPUs",
      counted(std::ssize(gpus), "GPU"), ranks);
  fmt::print("{}", to_text(place_ranks(hosts, {hosts.size(), slots_for(machine, ranks, gpus)})));
}

int run(int argc, char** argv) {
  const Usage usage{
      "rank_gen AxBxC [HOST,HOST...]",
      "Prints a rank file for A ranks on each of B x C hosts that are built like this one.",
      {},
      "rank_gen 4x2x1 a,b > 4x2x1.rf"};
  return run_tool(argc, argv, usage, 1, 2, print_rank_file);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
