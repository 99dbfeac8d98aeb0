#include "ops/view.hpp"

#include <glog/logging.h>

#include "graph/backward.hpp"

namespace learner::ops {
namespace {

struct View : Op {
  explicit View(bool passes_gradient) : passes_gradient(passes_gradient) {}

  OpTraits traits() const override {
    return {.name = "View", .differentiable = passes_gradient, .is_view = true};
  }

  void differentiate(Backward& backward) const override {
    const Tensor& x = backward.graph[backward.input(0)];
    backward.contribute(0, view(backward.graph, backward.gradient(0), x.shape, x.layout));
  }

  bool passes_gradient;
};

}  // namespace

TensorId view(Graph& graph, TensorId x, Shape shape, Layout layout) {
  if (graph[x].shape == shape && graph[x].layout == layout) return x;
  CHECK_EQ(graph[x].count(), element_count(shape));
  const TensorId y = graph.add_tensor(std::move(shape), layout, graph[x].type);
  graph.emit(View(true), {x}, {y});
  return y;
}

TensorId branch(Graph& graph, TensorId x) { return graph.apply(View(true), {x}); }

TensorId stop_gradient(Graph& graph, TensorId x) { return graph.apply(View(false), {x}); }

}  // namespace learner::ops
