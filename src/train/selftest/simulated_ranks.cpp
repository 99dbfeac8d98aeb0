#include "train/selftest/simulated_ranks.hpp"

#include <algorithm>
#include <set>

#include "backend/runtime/prepared_plan.hpp"
#include "base/error.hpp"
#include "compiler/ops/collectives.hpp"
#include "compiler/plan/compile.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::train::selftest {

using compiler::Routes;
using compiler::StreamId;

namespace {

bool is_over(const Routes& routes) { return routes.sends.empty() && routes.receives.empty(); }

}  // namespace

SimulatedRanks::SimulatedRanks(
    const compiler::Topology& topology, backend::Device& device,
    const std::function<compiler::Graph(const compiler::DataParallelConfig&)>& graph_of)
    : device_(device) {
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    const compiler::DataParallelConfig parallel{topology, rank, {.is_hierarchical = true}};
    compiler::Target target = device.target();
    target.adds_within_host = false;  // Its messages are the device's copies.
    compiler::Plan plan = compiler::make_plan(graph_of(parallel), parallel, target);
    compiler::verify({&plan});
    backend::Memory arena = device.allocate(plan.arena_bytes, backend::MemoryKind::device);
    backend::Memory exchange = device.allocate(plan.exchange_bytes, backend::MemoryKind::device);
    ranks_.push_back({std::move(plan), std::move(arena), std::move(exchange)});
  }
}

void SimulatedRanks::write(int rank, const std::vector<float>& values) {
  device_.copy(StreamId::compute, ranks_[rank].exchange.get(), values.data(),
               values.size() * sizeof(float));
}

std::vector<float> SimulatedRanks::read(int rank, Index count) {
  std::vector<float> values(count);
  device_.copy(StreamId::compute, values.data(), ranks_[rank].exchange.get(),
               count * sizeof(float));
  device_.synchronize();
  return values;
}

bool SimulatedRanks::advance(Rank& rank) {
  const std::size_t start = rank.next;
  backend::RegionBases bases{};
  bases[static_cast<std::size_t>(compiler::Region::arena)] = rank.arena.get();
  bases[static_cast<std::size_t>(compiler::Region::exchange)] = rank.exchange.get();
  while (is_over(rank.open) && rank.next < rank.plan.steps.size()) {
    const compiler::Step& step = rank.plan.steps[rank.next++];
    rank.arguments = backend::arguments_of(rank.plan, step, bases);
    if (const auto* transfer = step.node.as<ops::Transfer>()) {
      rank.open = transfer->routes;
    } else {
      device_.prepare(*step.node.op, rank.arguments, StreamId::compute)();
    }
  }
  return rank.next > start;
}

bool SimulatedRanks::deliver(int sender) {
  Rank& from = ranks_[sender];
  std::vector<Routes::Message> left;
  for (const Routes::Message& sent : from.open.sends) {
    Rank& to = ranks_[sent.peer];
    const auto received = std::ranges::find(to.open.receives, sender, &Routes::Message::peer);
    if (received == to.open.receives.end()) {
      left.push_back(sent);
      continue;
    }
    if (received->bytes != sent.bytes) {
      fail("rank {} sends {} bytes, where rank {} expects {}", sender, sent.bytes, sent.peer,
           received->bytes);
    }
    device_.copy(StreamId::compute, to.arguments.out<std::byte>(0) + received->offset,
                 from.arguments.in<std::byte>(0) + sent.offset, sent.bytes);
    to.open.receives.erase(received);
  }
  from.open.sends.swap(left);
  return from.open.sends.size() < left.size();
}

void SimulatedRanks::run() {
  for (Rank& rank : ranks_) rank.next = 0;
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (advance(ranks_[rank])) has_moved = true;
      if (deliver(rank)) has_moved = true;
    }
  }
  if (!std::ranges::all_of(ranks_, is_over, &Rank::open)) fail("the ranks wait for each other");
}

}  // namespace learner::train::selftest
