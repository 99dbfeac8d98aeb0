#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>

#include "engine/net.hpp"

namespace learner {
namespace {

using Kind = Graph::Probe::Kind;

// Built alone, the training net numbers its parameters as it did in the model.
CompiledNet with_probes(const Replica& replica, NetSpec spec, const ArenaRoom& room) {
  const Model& model = replica.model;
  const CompiledNet& trained = model.nets.front();
  spec.settings.set_debug_info(true);
  if (trained.program.micro_batches > 1)
    set_batch_size(spec, static_cast<int>(trained.net.graph.batch));
  CompiledNet probed{
      .net = {}, .sources = trained.sources, .program = {}, .leaders = trained.leaders};
  ParameterTable table;
  std::size_t next = 0;
  probed.net = build_net(
      spec, [&](const LayerSpec&) { return trained.sources[next++]->format(); }, table);
  const Training training{.parallel = trained.program.parallel,
                          .passes = trained.program.iter_size()};
  probed.program =
      compile(probed.net.graph, model.table, model.layout, replica.device.target(),
              {.training = training, .micro_batches = trained.program.micro_batches, .room = room});
  if (static_cast<Index>(probed.program.arena_bytes()) > room.arena_bytes)
    fail("unfused, it does not fit in memory");
  probed.program.update.reset();
  return probed;
}

std::string blob_of(const Graph::Probe& probe) {
  if (probe.kind == Kind::parameter) return "blob " + probe.blob;
  return fmt::format("{} \"{}\"", probe.kind == Kind::top ? "top" : "bottom", probe.blob);
}

std::string blame(const std::vector<Graph::Probe>& probes, const std::vector<Magnitudes>& found) {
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
  std::string verdict = "Run again and unfused, every layer gives finite values";
  if (!steepest) return verdict;
  return fmt::format("{}; the largest gradient, {:g} on average, is in layer \"{}\"", verdict,
                     largest, probes[*steepest].layer);
}

}  // namespace

std::string find_divergence(Replica& replica, NetSpec net, Index first_sample) {
  std::optional<CompiledNet> probed;
  std::optional<Net> runner;
  std::string obstacle = "another rank could not";
  const ArenaRoom room = replica.model.room_within(replica.model.budget.device_bytes());
  try {
    probed = with_probes(replica, std::move(net), room);
    replica.arena.reset();
    replica.arena = replica.device.allocate(probed->program.arena_bytes(), MemoryKind::device);
    runner.emplace(replica, *probed, first_sample, replica.world.size());
  } catch (const Error& error) {
    obstacle = error.what();
  }
  const bool can_all_run = std::ranges::min(replica.world.gather(runner ? 1 : 0)) == 1;
  if (!can_all_run || !runner || !probed)
    return fmt::format("The step was not run again to find the layer ({})", obstacle);
  runner->enqueue_step({});
  return blame(probed->net.graph.probes, runner->take_result().probes);
}

}  // namespace learner
