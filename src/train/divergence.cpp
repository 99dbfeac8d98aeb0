#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>

#include "engine/net.hpp"

namespace learner::train {
namespace {

using Kind = compiler::Graph::Probe::Kind;

std::string blob_of(const compiler::Graph::Probe& probe) {
  if (probe.kind == Kind::parameter) return "blob " + probe.blob;
  return fmt::format("{} \"{}\"", probe.kind == Kind::top ? "top" : "bottom", probe.blob);
}

std::string blame(const std::vector<compiler::Graph::Probe>& probes,
                  const std::vector<backend::Magnitudes>& found) {
  const auto first = [&](std::size_t i, const char* part) {
    return fmt::format("The first values that are not finite are in layer \"{}\", in {}its {}",
                       probes[i].layer, part, blob_of(probes[i]));
  };
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!std::isfinite(found[i].value)) return first(i, "");
  }
  std::optional<std::size_t> steepest;
  double largest = 0;
  for (std::size_t i = found.size(); i-- > 0;) {
    const double gradient = found[i].gradient.value_or(0);
    if (!std::isfinite(gradient)) return first(i, "the gradient of ");
    if (probes[i].kind != Kind::parameter || gradient <= largest) continue;
    largest = gradient;
    steepest = i;
  }
  std::string verdict =
      "When the step is run again without fused ops, every layer gives finite values";
  if (!steepest) return verdict;
  return fmt::format("{}; the largest gradient, {:g} on average, is in layer \"{}\"", verdict,
                     largest, probes[*steepest].layer);
}

// Returns what kept any rank from it.
std::optional<std::string> prepare(distributed::World& world, engine::Net& net,
                                   const engine::PlanKey& key, const data::Shard& shard) {
  std::optional<std::string> obstacle;
  try {
    net.discard_results();
    net.reshape(key);
    net.read(shard);
    net.set_recurrent_state({});  // The failed step has corrupted it.
  } catch (const Error& error) {
    obstacle = error.what();
  }
  if (!world.any(obstacle.has_value())) return std::nullopt;
  return obstacle.value_or("it failed on another rank");
}

}  // namespace

std::string find_divergence(distributed::World& world, engine::Net& net, Index first_sample) {
  data::Shard shard = net.shard();
  shard.start = first_sample;
  engine::PlanKey key = net.plan().key;
  key.mode = engine::PlanKey::Mode::diagnose;
  key.request.has_probes = true;
  while (const std::optional<std::string> obstacle = prepare(world, net, key, shard)) {
    // Unfused ops need more memory, so a batch that runs in micro-batches takes smaller ones.
    if (key.micro_batches == 1 || shard.batch == 1)
      return fmt::format("The step could not be run again to find the layer ({})", *obstacle);
    int parts = 2;
    while (shard.batch % parts != 0) ++parts;
    key.request.batch = shard.batch /= parts;
    key.micro_batches = shard.micro_batches *= parts;
  }
  net.enqueue_step({});
  const engine::PassResult result = net.take_result();
  return blame(result.plan->net.graph.probes, result.probes);
}

}  // namespace learner::train
