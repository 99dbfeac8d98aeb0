#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ops/convolution.hpp"
#include "compiler/ops/host.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

class Hoister {
 public:
  Hoister(Graph& graph, const ChangingWeights& changing, const Target& target)
      : graph_(graph), changing_(changing), target_(target), roots_(graph.view_roots()) {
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
        place_in_narrow_copy(node);
        hoisted_.nodes.push_back(std::move(node));
      } else if (is_steady(node)) {
        steady_.insert(node.outputs.begin(), node.outputs.end());
        hoisted_.nodes.push_back(std::move(node));
      } else {
        pack_steady_filters(node);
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

  void place_in_narrow_copy(const Node& conversion) {
    if (hoisted_.narrow_copy == TensorId::none) {
      hoisted_.narrow_copy =
          graph_.add_range(graph_.reserve_derived(changing_.learned_bytes / 2),
                           static_cast<Index>(changing_.learned_bytes / sizeof(float)),
                           graph_[conversion.outputs[0]].type);
    }
    Address address = graph_[hoisted_.narrow_copy].address;
    address.offset += graph_[conversion.inputs[0]].address.offset / 2;
    graph_[conversion.outputs[0]].address = address;
  }

  bool has_steady_values(TensorId root) const {
    const Address& address = graph_[root].address;
    return (address.region == Region::weights && address.offset >= changing_.bytes) ||
           steady_.contains(root);
  }

  void pack_steady_filters(Node& node) {
    const auto* convolution = node.as<ops::Convolution>();
    if (convolution == nullptr || !target_.packed_bytes ||
        convolution->params.direction == ops::Convolution::Direction::weights ||
        !has_steady_values(roots_[slot(node.inputs[1])])) {
      return;
    }
    ops::Convolution::Params params = convolution->params;
    params.has_packed_filters = true;
    const auto pack = std::make_shared<ops::PackFilters>(params);
    const std::size_t bytes = target_.packed_bytes(*pack);
    if (bytes == 0) return;
    const TensorId packed =
        graph_.add_range(graph_.reserve_derived(bytes), static_cast<Index>(bytes), ElementType::u8);
    roots_.resize(graph_.tensors.size(), packed);
    hoisted_.nodes.push_back({pack, {std::exchange(node.inputs[1], packed)}, {packed}, node.label});
    node.op = std::make_shared<ops::Convolution>(params);
  }

  // Values computed from constants alone are cheap, and may be as large as an activation, so they
  // are not hoisted.
  bool is_steady(const Node& node) const {
    if (node.op->traits().is_collective || node.as<ops::HostCall>() != nullptr) return false;
    bool reads_weights = false;
    for (const TensorId input : node.inputs) {
      if (input == TensorId::none) continue;
      const TensorId root = roots_[slot(input)];
      if (graph_[root].address.region == Region::constants) continue;
      if (!has_steady_values(root)) return false;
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
  const Target& target_;
  std::vector<TensorId> roots_;
  std::set<TensorId> joined_, steady_;
  Hoisted hoisted_;
};

}  // namespace

Hoisted hoist_from_passes(Graph& graph, const ChangingWeights& changing, const Target& target) {
  return Hoister(graph, changing, target).run();
}

}  // namespace learner::compiler
