#include "train/connect.hpp"

#include "ops/collectives.hpp"
#include "plan/compile.hpp"
#include "runtime/prepared_plan.hpp"

namespace learner {
namespace {

constexpr Index kLeastValues = 1 << 8;
constexpr Index kMostValues = 1 << 24;
constexpr Index kGrowth = 16;

void run_once(Device& device, const Spread& spread, const ops::Collective& collective) {
  Graph graph;
  graph.emit(collective, {}, {graph.add_exchanged(collective.count)}, StreamId::communication);
  const Plan plan = make_plan(std::move(graph), spread, device.target());
  const Memory arena = device.allocate(plan.arena_bytes, MemoryKind::device);
  const Memory exchange = device.allocate(plan.exchange_bytes, MemoryKind::device);
  device.clear(StreamId::compute, exchange.get(), plan.exchange_bytes);
  RegionBases bases{};
  bases[static_cast<std::size_t>(Region::arena)] = arena.get();
  bases[static_cast<std::size_t>(Region::exchange)] = exchange.get();
  PreparedPlan(device, plan, bases).run_traced();
}

}  // namespace

void connect_ranks(Device& device, const Spread& spread) {
  if (spread.ranks() == 1 || !device.target().has_collectives) return;
  using Kind = ops::Collective::Kind;
  for (Index values = kLeastValues; values <= kMostValues; values *= kGrowth) {
    for (const Kind kind : {Kind::all_reduce, Kind::all_gather})
      run_once(device, spread, {kind, round_up<Index>(values, spread.ranks()), false});
  }
}

}  // namespace learner
