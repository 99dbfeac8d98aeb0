#include "passes/join_in_place.hpp"

#include <algorithm>

#include "ops/concat.hpp"
#include "passes/links.hpp"

namespace learner {
namespace {

bool takes_stride(const Links::Use& use, std::vector<std::size_t> OperandSet::*side, Index width) {
  if (use.node == nullptr || use.node->op == nullptr) return false;
  const OpTraits traits = use.node->op->traits();
  return traits.row_length == width && std::ranges::count(traits.strided.*side, use.position) > 0;
}

Index readers_without_stride(TensorId part, Index width, const Links& links) {
  return std::ranges::count_if(links.readers(part), [&](const Links::Use& use) {
    return !takes_stride(use, &OperandSet::inputs, width);
  });
}

void place_parts(Graph& graph, Node& node, const Links& links) {
  const ops::Concat& concat = *node.as<ops::Concat>();
  if (!graph[node.outputs[0]].in_arena()) return;
  Index first = 0;
  for (std::size_t i = 0; i < concat.widths.size(); first += concat.widths[i++]) {
    const TensorId part = node.inputs[i];
    if (!graph[part].in_arena() || links.is_given_out(part) ||
        !takes_stride(links.writer(part), &OperandSet::outputs, concat.widths[i]) ||
        readers_without_stride(part, concat.widths[i], links) != 1) {
      continue;
    }
    graph[part].within = {node.outputs[0], first, concat.total_width};
    node.inputs[i] = TensorId::none;
  }
  if (std::ranges::count(node.inputs, TensorId::none) == std::ssize(node.inputs)) node.op = nullptr;
}

void place_slice(Graph& graph, Node& node, TensorId whole, const Links& links) {
  const ops::Slice& slice = *node.as<ops::Slice>();
  const TensorId part = node.outputs[0];
  if (!graph[whole].in_arena() || !graph[part].in_arena() ||
      readers_without_stride(part, slice.width, links) > 0) {
    return;
  }
  graph[part].within = {whole, slice.first, slice.total_width};
  node.op = nullptr;
}

}  // namespace

void join_in_place(Graph& graph) {
  const Links links(graph);
  const std::vector<TensorId> roots = graph.view_roots();
  for (Node& node : graph.nodes) {
    if (node.as<ops::Concat>() != nullptr) {
      place_parts(graph, node, links);
    } else if (node.as<ops::Slice>() != nullptr) {
      place_slice(graph, node, roots[slot(node.inputs[0])], links);
    }
  }
  erase_cleared_nodes(graph);
}

}  // namespace learner
