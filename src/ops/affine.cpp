#include "ops/affine.hpp"

#include <glog/logging.h>

#include "graph/backward.hpp"

namespace learner::ops {
namespace {

TensorId only_if(bool condition, TensorId tensor) { return condition ? tensor : TensorId::none; }

}  // namespace

TensorId affine(Graph& graph, TensorId x, const AffineOperands& operands) {
  const ChannelSplit split(graph[x].shape);
  CHECK(graph[x].layout == Layout::channels_last || split.layouts_agree());
  const AffineForm form{.rows = split.outer * split.inner,
                        .channels = split.channels,
                        .moments_are_of_x = operands.moments_are_of_x};
  const TensorId y = graph.add_like(x);
  graph.emit(Affine(form), {x, operands.moments, operands.scale, operands.shift, TensorId::none},
             {y, TensorId::none});
  return y;
}

OpTraits Affine::traits() const {
  return {.name = form.rectifies ? "AffineRelu" : "Affine",
          .differentiable = true,
          .overwrites = {kX, kResidual},
          .narrow = {{kX, kResidual}, {kY}},
          .strided = {.outputs = {kY}},
          .row_length = form.channels};
}

OpTraits AffineSums::traits() const {
  return {.name = "AffineSums",
          .overwrites = {kDy, kMoreDy},
          .first_optional_output = 0,
          .scratch_bytes = column_reduction_scratch(form.rows, form.channels, Functor::kSums),
          .couples_samples = form.moments_are_of_x,
          .narrow = {{kDy, kMoreDy, kY, kX}, {kG}},
          .strided = {.inputs = {kDy, kY}},
          .row_length = form.channels};
}

OpTraits AffineGradient::traits() const {
  return {.name = "AffineGradient",
          .overwrites = {kG, kX},
          .narrow = {{kG, kX}, {0}},
          .strided = {.inputs = {kG}},
          .row_length = form.channels};
}

OpTraits ScaleFilters::traits() const {
  return {.name = "ScaleFilters", .narrow = {.outputs = {0}}};
}

void Affine::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId x = backward.input(kX);
  const TensorId moments = backward.input(kMoments);
  const TensorId scale = backward.input(kScale);
  const TensorId dy = backward.gradient(0);
  const auto gradient_of = [&](Input input) {
    return backward.wants(input) ? graph.add_like(backward.input(input)) : TensorId::none;
  };

  const TensorId g = form.rectifies ? graph.add_like(dy) : dy;
  const TensorId shift_gradient = gradient_of(kShift);
  const TensorId scale_gradient = gradient_of(kScale);
  const bool through_moments = form.moments_are_of_x && backward.wants(kX);
  const TensorId means = through_moments ? graph.add_like(moments) : TensorId::none;
  const bool reads_x = through_moments || backward.wants(kScale);
  graph.emit(AffineSums(form),
             {dy, TensorId::none, only_if(form.rectifies, backward.output(kY)), TensorId::none,
              only_if(reads_x, x), only_if(reads_x, moments)},
             {only_if(form.rectifies, g), shift_gradient, scale_gradient, means});
  backward.contribute(kShift, shift_gradient);
  backward.contribute(kScale, scale_gradient);

  if (moments == TensorId::none && scale == TensorId::none) {
    backward.contribute(kX, g);
  } else {
    backward.contribute(
        kX, graph.apply(AffineGradient(form),
                        {g, TensorId::none, only_if(through_moments, x), moments, scale, means}));
  }
  backward.contribute(kResidual, g);
}

}  // namespace learner::ops
