#include "ops/detect.hpp"

#include "graph/graph.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {

TensorId detect(Graph& graph, TensorId offsets, TensorId scores, TensorId anchors,
                const Detecting& detecting) {
  std::vector<TensorId> inputs{offsets, scores, anchors};
  for (TensorId& input : inputs) input = to_layout(graph, input, Layout::plain);
  const TensorId rows =
      graph.add_tensor({detecting.images, 1, detecting.kept, kValuesOf<DetectionRow>});
  graph.emit(Detect(detecting), std::move(inputs), {rows});
  return rows;
}

OpTraits Detect::traits() const {
  const std::size_t each_class = form.candidates * sizeof(Candidate) + sizeof(Queue);
  return {.name = "Detect",
          .scratch_bytes = form.images * (form.anchors * sizeof(Box) + form.classes * each_class)};
}

}  // namespace learner::ops
