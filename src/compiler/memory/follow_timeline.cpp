#include <map>
#include <utility>

#include "compiler/memory/timeline.hpp"
#include "compiler/ops/collectives.hpp"

namespace learner::compiler {
namespace {

class Follower {
 public:
  Follower(Graph& graph, const Dataflow& flow, const std::vector<ActivationPolicy>& policies)
      : graph_(graph), flow_(flow), policies_(policies), nodes_(std::exchange(graph.nodes, {})) {}

  void run(const Timeline& timeline) {
    std::multimap<Dataflow::Id, Node> copies;  // Keyed by the schedule slot that they precede.
    std::vector<TensorId> on_host;
    for (const Timeline::Offload& transfer : timeline.offloads()) {
      const TensorId tensor = flow_.values[transfer.value].tensor;
      on_host.push_back(graph_.add_like(tensor));
      graph_[on_host.back()].address = {Region::host, graph_.host_bytes};
      graph_.host_bytes += flow_.values[transfer.value].bytes;
      copies.emplace(transfer.leaves,
                     copy(ops::Copy::Way::to_host, transfer.value, tensor, on_host.back()));
    }
    for (std::size_t i = 0; i < on_host.size(); ++i) {
      const Timeline::Offload& transfer = timeline.offloads()[i];
      const TensorId fetched =
          twin(flow_.values[transfer.value].tensor, ActivationPolicy::offloaded);
      copies.emplace(transfer.returns,
                     copy(ops::Copy::Way::to_device, transfer.value, on_host[i], fetched));
    }

    auto next = copies.begin();
    for (Dataflow::Id now = 0; now < timeline.moments().size(); ++now) {
      for (; next != copies.end() && next->first == now; ++next)
        graph_.nodes.push_back(next->second);
      const Timeline::ScheduleSlot& moment = timeline.moments()[now];
      graph_.nodes.push_back(now < flow_.turn ? nodes_[moment.task] : in_backward(moment));
    }
  }

 private:
  Node copy(ops::Copy::Way way, Dataflow::Id value, TensorId from, TensorId to) const {
    const bool returns = way == ops::Copy::Way::to_device;
    return {.op = std::make_shared<ops::Copy>(way, graph_[from].bytes()),
            .inputs = {from},
            .outputs = {to},
            .label = {nodes_[flow_.values[value].writers.back()].label.layer, returns},
            .stream = returns ? StreamId::fetch : StreamId::offload};
  }

  Node in_backward(const Timeline::ScheduleSlot& moment) {
    Node node = nodes_[moment.task];
    for (TensorId& input : node.inputs) {
      if (input != TensorId::none && graph_[input].in_arena())
        input = twin(input, policies_[flow_.value_of[slot(input)]]);
    }
    if (!moment.is_repeat) return node;
    for (TensorId& output : node.outputs) {
      if (output != TensorId::none) output = twin(output, ActivationPolicy::recomputed);
    }
    node.label.backward = node.label.is_repeat = true;
    return node;
  }

  // The tensor that holds the same values after they are restored under that policy.
  TensorId twin(TensorId id, ActivationPolicy origin) {
    if (origin == ActivationPolicy::kept) return id;
    const TensorId made = twin_alone(id, origin);
    if (std::optional<Columns> within = graph_[id].within) {
      within->whole = twin_alone(within->whole, origin);
      graph_[made].within = within;
    }
    return made;
  }

  TensorId twin_alone(TensorId id, ActivationPolicy origin) {
    const auto [entry, is_new] = twins_.try_emplace({id, origin});
    if (is_new) entry->second = graph_.add_like(id);
    return entry->second;
  }

  Graph& graph_;
  const Dataflow& flow_;
  const std::vector<ActivationPolicy>& policies_;
  const std::vector<Node> nodes_;
  std::map<std::pair<TensorId, ActivationPolicy>, TensorId> twins_;
};

}  // namespace

Graph follow_timeline(Graph graph, const Dataflow& flow,
                      const std::vector<ActivationPolicy>& policies, const Timeline& timeline) {
  Follower(graph, flow, policies).run(timeline);
  return graph;
}

}  // namespace learner::compiler
