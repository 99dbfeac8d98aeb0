#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ops/layout.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

class Hoister {
 public:
  Hoister(Graph& graph, const ChangingWeights& changing)
      : graph_(graph), changing_(changing), roots_(graph.view_roots()) {
    for (const Tensor& tensor : graph.tensors) {
      if (tensor.within) joined_.insert(tensor.within->whole);
    }
  }

  Hoisted run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (node.op->traits().is_view) {
        hoisted_.nodes.push_back(node);
        graph_.nodes.push_back(std::move(node));
      } else if (copies_learned_weights(node)) {
        place_in_bf16_copy(node);
        hoisted_.nodes.push_back(std::move(node));
      } else if (is_steady(node)) {
        steady_.insert(node.outputs.begin(), node.outputs.end());
        hoisted_.nodes.push_back(std::move(node));
      } else {
        for (const TensorId input : node.inputs) keep_if_hoisted(input);
        graph_.nodes.push_back(std::move(node));
      }
    }
    return std::move(hoisted_);
  }

 private:
  bool copies_learned_weights(const Node& node) const {
    if (node.as<ops::ConvertType>() == nullptr) return false;
    const Address& from = graph_[node.inputs[0]].address;
    return from.region == Region::weights && from.offset < changing_.learned_bytes;
  }

  void place_in_bf16_copy(const Node& conversion) {
    if (hoisted_.bf16_copy == TensorId::none) {
      hoisted_.bf16_copy = graph_.add_range(
          graph_.reserve_derived(changing_.learned_bytes / 2),
          static_cast<Index>(changing_.learned_bytes / sizeof(float)), ElementType::bf16);
    }
    Address address = graph_[hoisted_.bf16_copy].address;
    address.offset += graph_[conversion.inputs[0]].address.offset / 2;
    graph_[conversion.outputs[0]].address = address;
  }

  // Values computed from constants alone are cheap, and may be as large as an activation, so they
  // are not hoisted.
  bool is_steady(const Node& node) const {
    if (node.op->traits().is_collective) return false;
    bool reads_weights = false;
    for (const TensorId input : node.inputs) {
      if (input == TensorId::none) continue;
      const TensorId root = roots_[slot(input)];
      const Address& address = graph_[root].address;
      if (address.region == Region::constants) continue;
      const bool is_fixed = address.region == Region::weights && address.offset >= changing_.bytes;
      if (!is_fixed && !steady_.contains(root)) return false;
      reads_weights = true;
    }
    return reads_weights && std::ranges::all_of(node.outputs, [&](TensorId id) {
             return id == TensorId::none ||
                    (graph_[id].in_arena() && !graph_[id].within && !joined_.contains(id));
           });
  }

  void keep_if_hoisted(TensorId input) {
    if (input == TensorId::none) return;
    const TensorId root = roots_[slot(input)];
    if (steady_.contains(root) && graph_[root].in_arena()) {
      graph_[root].address = graph_.reserve_derived(graph_[root].bytes());
    }
  }

  Graph& graph_;
  const ChangingWeights changing_;
  const std::vector<TensorId> roots_;
  std::set<TensorId> joined_, steady_;
  Hoisted hoisted_;
};

}  // namespace

Hoisted hoist_from_passes(Graph& graph, const ChangingWeights& changing) {
  return Hoister(graph, changing).run();
}

}  // namespace learner::compiler
