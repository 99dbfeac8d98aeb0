#include "compiler/ops/loss_terms.hpp"

#include "compiler/ops/elementwise_rules.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {
namespace {

template <class Gradient>
void contribute_by(const Gradient& gradient, Backward& backward) {
  backward.contribute(0, elementwise(backward.graph, gradient,
                                     {backward.gradient(0), backward.input(0), backward.input(1)}));
}

}  // namespace

TensorId in_fp32(Graph& graph, TensorId x) { return elementwise(graph, Identity{}, {x}); }

void Identity::differentiate(Backward& backward) { backward.contribute(0, backward.gradient(0)); }

TensorId logistic_terms(Graph& graph, TensorId x, TensorId targets, std::optional<float> ignored) {
  return elementwise(graph, Logistic{{}, ignored.value_or(NAN)},
                     {x, stop_gradient(graph, targets)});
}

// With c the error or the nearer of -knee and knee, that is c * (error - c / 2).
TensorId huber_terms(Graph& graph, TensorId errors, float knee) {
  const TensorId near =
      std::isinf(knee) ? errors : unary(graph, errors, {UnaryOp::Kind::clip, -knee, knee});
  return multiply(graph, near, add(graph, errors, near, 1, -0.5F));
}

void Logistic::differentiate(Backward& backward) const {
  contribute_by(LogisticGradient{{}, ignored}, backward);
}

TensorId contrastive_terms(Graph& graph, TensorId squares, TensorId alike,
                           const Contrast& contrast) {
  return elementwise(graph, contrast, {squares, stop_gradient(graph, alike)});
}

void Contrast::differentiate(Backward& backward) const {
  contribute_by(ContrastGradient{{}, *this}, backward);
}

template struct Elementwise<Identity>;
template struct Elementwise<Logistic>;
template struct Elementwise<LogisticGradient>;
template struct Elementwise<Contrast>;
template struct Elementwise<ContrastGradient>;

}  // namespace learner::compiler::ops
