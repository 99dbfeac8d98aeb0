#include "engine/replica.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <set>

#include "backend/runtime/prepared_plan.hpp"
#include "base/text.hpp"
#include "caffe/layers/host_layer.hpp"
#include "compiler/ops/collectives.hpp"
#include "compiler/plan/compile.hpp"

namespace learner::engine {

using backend::Device;
using distributed::World;

namespace {

// The ranks that have each of the values, in the order of their lowest rank.
template <class T>
std::vector<std::vector<int>> groups_of(const std::vector<T>& values) {
  std::map<T, std::size_t> numbers;
  std::vector<std::vector<int>> groups;
  for (int rank = 0; rank < std::ssize(values); ++rank) {
    const auto [entry, is_new] = numbers.try_emplace(values[rank], groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(rank);
  }
  return groups;
}

// Empty if all ranks have the same value. `detail(rank)` follows the names of that rank's group.
template <class T, class Detail>
std::string disagreement(const World& world, const std::vector<T>& values, Detail detail) {
  std::vector<std::string> sides;
  for (const std::vector<int>& group : groups_of(values)) {
    sides.push_back(describe_ranks(world, group) + detail(group.front()));
  }
  return sides.size() == 1 ? "" : join_first(sides, "; ");
}

std::string disagreement(World& world, std::uint64_t own) {
  return disagreement(world, world.gather(own), [](int /*rank*/) { return ""; });
}

constexpr Index kLeastValues = 1 << 8;
constexpr Index kMostValues = 1 << 24;
constexpr Index kGrowth = 16;

void run_once(Device& device, const compiler::DataParallelConfig& parallel,
              const ops::Collective& collective) {
  compiler::Graph graph;
  graph.emit(collective, {}, {graph.add_exchanged(collective.count)},
             compiler::StreamId::communication);
  const compiler::Plan plan = compiler::make_plan(std::move(graph), parallel, device.target());
  const backend::Memory arena = device.allocate(plan.arena_bytes, backend::MemoryKind::device);
  const backend::Memory exchange =
      device.allocate(plan.exchange_bytes, backend::MemoryKind::device);
  device.clear(compiler::StreamId::compute, exchange.get(), plan.exchange_bytes);
  backend::RegionBases bases{};
  bases[static_cast<std::size_t>(compiler::Region::arena)] = arena.get();
  bases[static_cast<std::size_t>(compiler::Region::exchange)] = exchange.get();
  backend::PreparedPlan(device, plan, bases).run_traced();
}

}  // namespace

Replica::Replica(World& world, Device& device, const Model& model, std::uint64_t seed)
    : world(world),
      device(device),
      model(model),
      seed(seed),
      arena(device, backend::MemoryKind::device),
      state(device, model.table, model.layout) {
  for (const CompiledNet& compiled : model.nets) {
    for (const caffe::NetGraph::Layer& layer : compiled.net.layers) {
      for (std::size_t i = 0; layer.host && i < layer.parameters.size(); ++i)
        parameters.attach(layer.parameters[i], layer.host->parameters[i]);
    }
  }
  check_same_data(world, model);
  check_same_collectives(world, model);
}

std::string describe_ranks(const World& world, const std::vector<int>& ranks) {
  std::map<int, std::vector<int>> by_host;
  for (const int rank : ranks) by_host[world.topology().host_of(rank)].push_back(rank);
  std::vector<std::string> hosts;
  hosts.reserve(by_host.size());
  for (const auto& [host, on_host] : by_host) {
    hosts.push_back(fmt::format("host {} (rank{} {})", world.host_name(on_host.front()),
                                on_host.size() == 1 ? "" : "s", format_ranges(on_host)));
  }
  return join_first(hosts, " and ");
}

compiler::ExchangeOptions agree_on_exchange(World& world, const Device& device,
                                            compiler::ExchangeOptions options) {
  if (options.factors == compiler::FactorUse::never) return options;
  const std::vector<std::string> kernels = world.gather_text(device.kernel_identity());
  const std::string sides =
      disagreement(world, kernels, [&](int rank) { return ": " + kernels[rank]; });
  if (sides.empty()) return options;
  LOG(INFO) << "Factor exchange is off, because the ranks' kernels differ: " << sides;
  options.factors = compiler::FactorUse::never;
  return options;
}

void check_same_data(World& world, const Model& model) {
  if (world.size() == 1) return;
  std::set<const data::Source*> checked;
  for (const CompiledNet& compiled : model.nets) {
    for (std::size_t i = 0; i < compiled.sources.size(); ++i) {
      const data::Source& source = *compiled.sources[i];
      if (!checked.insert(&source).second) continue;
      const std::vector<Index> sizes = world.gather(source.size());
      const std::string sides =
          disagreement(world, world.gather(source.fingerprint()),
                       [&](int rank) { return " with " + counted(sizes[rank], "record"); });
      if (sides.empty()) continue;
      const caffe::DataSpec spec = compiled.net.data_spec(i);
      compiled.net.data_layer(i).fail(
          spec.field("source"),
          "the database \"{}\" has different records, or a different order, on these hosts: {}. "
          "Copy one database to all hosts, or convert it on each with the same --seed",
          spec.source, sides);
    }
  }
}

void check_same_collectives(World& world, const Model& model) {
  const std::string sides = disagreement(world, model.nets.front().program.collective_signature());
  if (sides.empty()) return;
  fail("these ranks have compiled different plans: {}. Give all hosts the same build of learner",
       sides);
}

void check_same_weights(World& world, std::uint64_t own_checksum) {
  const std::string sides = disagreement(world, own_checksum);
  if (sides.empty()) return;
  fail<MachineError>(
      "these ranks have different weights: {}. The snapshot holds the weights of rank 0. Check "
      "those hosts' memory, and resume with --factor_exchange off if their hardware or libraries "
      "differ",
      sides);
}

void connect_ranks(Device& device, const compiler::DataParallelConfig& parallel) {
  if (parallel.ranks() == 1 || !device.target().has_collectives) return;
  using Kind = ops::Collective::Kind;
  for (Index values = kLeastValues; values <= kMostValues; values *= kGrowth) {
    for (const Kind kind : {Kind::all_reduce, Kind::all_gather})
      run_once(device, parallel, {kind, round_up<Index>(values, parallel.ranks()), false});
  }
}

}  // namespace learner::engine
