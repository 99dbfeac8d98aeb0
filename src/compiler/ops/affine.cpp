#include "compiler/ops/affine.hpp"

#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {
namespace {

TensorId only_if(bool condition, TensorId tensor) { return condition ? tensor : TensorId::none; }

}  // namespace

TensorId affine(Graph& graph, TensorId x, const AffineOperands& operands) {
  const ChannelSplit split(graph[x].shape);
  if (!split.layouts_agree()) x = to_layout(graph, x, Layout::channels_last);
  const AffineParams params{.rows = split.outer * split.inner,
                            .channels = split.channels,
                            .moments_are_of_x = operands.moments_are_of_x};
  const TensorId y = graph.add_like(x);
  graph.emit(Affine(params), {x, operands.moments, operands.scale, operands.shift, TensorId::none},
             {y, TensorId::none});
  return y;
}

OpTraits Affine::traits() const {
  return {.name = activation ? "AffineUnary" : (params.rectifies ? "AffineRelu" : "Affine"),
          .differentiable = true,
          .overwrites = {kX, kResidual},
          .narrow_operands = {{kX, kResidual}, {kY}},
          .strided = {.outputs = {kY}},
          .row_length = params.channels,
          .by_rows = {params.rows, {{kX, kResidual}, {kY, kSigns}}}};
}

OpTraits AffineSums::traits() const {
  return {.name = "AffineSums",
          .overwrites = {kDy, kMoreDy},
          .first_optional_output = 0,
          .scratch_bytes = column_reduction_scratch(params.rows, params.channels, Functor::kSums),
          .couples_samples = params.moments_are_of_x,
          .narrow_operands = {{kDy, kMoreDy, kY, kX}, {kG}},
          .strided = {.inputs = {kDy, kY}},
          .row_length = params.channels,
          .by_rows = {params.rows, {{kDy, kMoreDy, kY, kSigns, kX}, {kG}}, true}};
}

OpTraits AffineGradient::traits() const {
  return {.name = "AffineGradient",
          .overwrites = {kG, kX},
          .narrow_operands = {{kG, kX}, {0}},
          .strided = {.inputs = {kG}},
          .row_length = params.channels,
          .by_rows = {params.rows, {{kG, kSigns, kX}, {0}}}};
}

OpTraits ScaleFilters::traits() const {
  return {.name = "ScaleFilters", .narrow_operands = {.outputs = {0}}};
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

  const bool activates = activation.has_value();
  const TensorId g = params.rectifies || activates ? graph.add_like(dy) : dy;
  const TensorId shift_gradient = gradient_of(kShift);
  const TensorId scale_gradient = gradient_of(kScale);
  const bool through_moments = params.moments_are_of_x && backward.wants(kX);
  const TensorId means = through_moments ? graph.add_like(moments) : TensorId::none;
  const bool reads_x = through_moments || backward.wants(kScale) || activates;
  graph.emit(AffineSums(params, activation, params.rows),
             {dy, TensorId::none, only_if(params.rectifies, backward.output(kY)), TensorId::none,
              only_if(reads_x, x), only_if(reads_x, moments), only_if(activates, scale),
              only_if(activates, backward.input(kShift))},
             {only_if(g != dy, g), shift_gradient, scale_gradient, means});
  backward.contribute(kShift, shift_gradient);
  backward.contribute(kScale, scale_gradient);

  const TensorId dx =
      moments == TensorId::none && scale == TensorId::none
          ? g
          : graph.apply(AffineGradient(params),
                        {g, TensorId::none, only_if(through_moments, x), moments, scale, means});
  // After fusion, y may have another shape than x.
  backward.contribute(kX, view(graph, dx, graph[x].shape, graph[x].layout));
  backward.contribute(kResidual, g);
}

}  // namespace learner::compiler::ops
