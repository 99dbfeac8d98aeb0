#include "compiler/ops/affine.hpp"

#include "compiler/graph/graph.hpp"
#include "support/catch.hpp"

namespace learner::compiler::ops {
namespace {

TEST_CASE("affine takes an image in either layout", "[ops]") {
  for (const Layout layout : {Layout::plain, Layout::channels_last}) {
    Graph graph;
    const TensorId x = graph.add_tensor({2, 3, 4, 5}, layout);
    const TensorId y = affine(graph, x, {.scale = graph.add_tensor({3})});
    CHECK(graph[y].layout == Layout::channels_last);
    CHECK(graph.nodes.front().op->traits().name ==
          (layout == Layout::plain ? "Transpose" : "Affine"));
  }
}

}  // namespace
}  // namespace learner::compiler::ops
