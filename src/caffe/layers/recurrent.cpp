// RNN and LSTM, unrolled in time. Their bottoms are (steps, streams, ...) values, (steps, streams)
// flags that are 0 where a sequence starts, optionally (streams, ...) values for all steps, and
// with expose_hidden the starting state.

#include <numeric>

#include "caffe/format/net_spec.hpp"
#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/recurrent.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner::caffe {
namespace {

constexpr Index kMostSteps = 1024;

using Tensors = std::vector<TensorId>;

class Recurrence {
 public:
  // A state has `parts` tensors, of which the first is the hidden one.
  Recurrence(Layer& layer, std::size_t parts) : layer_(layer), parts_(parts) {
    check_bottoms();
    layer.treats_samples(NetGraph::SampleUse::coupled);  // A micro-batch would get another's state.
  }

  // Calls next(from_input, fed_back, state, flags) for each step's state, where a row of the first
  // two has `gates` terms for each output. Returns the hidden values of all steps, as one matrix.
  template <class Next>
  TensorId unroll(Index gates, const Next& next) {
    const Shape each_step(steps(), streams());
    const Tensors inputs = ops::split(graph_, input_sums(gates * width_), 0, each_step);
    const TensorId all_flags =
        ops::reshape(graph_, swapped(layer_.bottom(1)), {steps() * streams()});
    const Tensors flags = ops::split(graph_, ops::stop_gradient(graph_, all_flags), 0, each_step);
    const TensorId feedback = weights(gates * width_, width_);
    start();
    Tensors hidden;
    for (Index step = 0; step < steps(); ++step) {
      const TensorId fed_back = ops::matmul(graph_, state_[0], false, feedback, true);
      state_ = next(inputs[step], fed_back, state_, flags[step]);
      hidden.push_back(state_[0]);
    }
    for (std::size_t i = 0; i < kept_state_.size(); ++i) kept_state_[i].pass_on(state_[i]);
    return ops::concat(graph_, hidden, 0);
  }

  // Declares a weight and a bias.
  TensorId inner_product(TensorId rows, Index outputs) const {
    const TensorId y =
        ops::matmul(graph_, rows, false, weights(outputs, graph_[rows].shape[1]), true);
    const TensorId bias =
        layer_.weights({outputs}, param_.bias_filler(), "recurrent_param.bias_filler");
    return ops::affine(graph_, y, {.shift = bias});
  }

  void add_tops(TensorId outputs) const {
    layer_.add_top(swapped(ops::reshape(graph_, outputs, {steps(), streams(), width_})));
    for (std::size_t i = 0; i < exposed(); ++i)
      layer_.add_top(ops::reshape(graph_, state_[i], {1, streams(), width_}));
  }

 private:
  Index steps() const { return layer_.shape(0)[param_.streams_first() ? 1 : 0]; }
  Index streams() const { return layer_.shape(0)[param_.streams_first() ? 0 : 1]; }

  // Converts between the axis order of the layer's blobs and the order with the steps first.
  TensorId swapped(TensorId x) const {
    if (!param_.streams_first()) return x;
    Shape order(graph_[x].shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[0], order[1]);
    return ops::permute(graph_, x, order);
  }
  std::size_t exposed() const { return param_.expose_hidden() ? parts_ : 0; }
  std::size_t first_exposed() const { return layer_.bottoms().size() - exposed(); }

  void check_bottoms() const {
    if (width_ == 0) Layer::fail("recurrent_param.num_output", "it needs a num_output above 0");
    if (!param_.streams_first() && layer_.layer_behind(1).reads_streams()) {
      Layer::fail("recurrent_param", "{} gives streams x steps, so set streams_first: true",
                  layer_.layer_behind(1).param.type());
    }
    const std::size_t bottoms = layer_.bottoms().size();
    if (bottoms < 2 + exposed() || bottoms > 3 + exposed() ||
        layer_.param().top_size() != static_cast<int>(1 + exposed())) {
      fail("with expose_hidden: {} it takes {} or {} bottoms and {} top(s)", param_.expose_hidden(),
           2 + exposed(), 3 + exposed(), 1 + exposed());
    }
    if (layer_.shape(0).size() < 2 ||
        layer_.shape(1) != Shape{layer_.shape(0)[0], layer_.shape(0)[1]}) {
      fail("its bottoms of shapes {} and {} must be steps x streams x any, and steps x streams",
           to_string(layer_.shape(0)), to_string(layer_.shape(1)));
    }
    if (steps() > kMostSteps) fail("it has {} steps, but the limit is {}", steps(), kMostSteps);
    if (first_exposed() == 3 && compiler::ChannelSplit(layer_.shape(2)).outer != streams()) {
      fail("its third bottom of shape {} needs a row for each of the {} streams",
           to_string(layer_.shape(2)), streams());
    }
    for (std::size_t i = first_exposed(); i < bottoms; ++i) {
      if (layer_.shape(i) == Shape{1, streams(), width_}) continue;
      fail("its starting state has shape {}, not 1x{}x{}", to_string(layer_.shape(i)), streams(),
           width_);
    }
  }

  TensorId weights(Index outputs, Index inputs) const {
    return layer_.weights({outputs, inputs}, param_.weight_filler(),
                          "recurrent_param.weight_filler");
  }

  TensorId as_rows(std::size_t bottom, Index rows) const {
    return ops::reshape(graph_, bottom == 0 ? swapped(layer_.bottom(0)) : layer_.bottom(bottom),
                        {rows, element_count(layer_.shape(bottom)) / rows});
  }

  // One matmul for all steps.
  TensorId input_sums(Index outputs) const {
    const TensorId sums = inner_product(as_rows(0, steps() * streams()), outputs);
    if (first_exposed() < 3) return sums;
    const TensorId context = as_rows(2, streams());
    const TensorId each =
        ops::matmul(graph_, context, false, weights(outputs, graph_[context].shape[1]), true);
    return ops::add(
        graph_, sums,
        ops::repeat(graph_, each, {1, steps(), streams() * outputs}, graph_[sums].shape));
  }

  void start() {
    for (std::size_t i = 0; i < parts_; ++i) {
      state_.push_back(exposed() > 0
                           ? as_rows(first_exposed() + i, streams())
                           : kept_state_.emplace_back(graph_, Shape{streams(), width_}).received());
    }
  }

  Layer& layer_;
  const std::size_t parts_;
  Graph& graph_ = layer_.graph();
  const caffe::RecurrentParameter& param_ = layer_.param().recurrent_param();
  const Index width_ = param_.num_output();
  std::vector<ops::RecurrentState> kept_state_;
  Tensors state_;
};

void rnn_layer(Layer& layer) {
  const auto squash = [&](TensorId x) {
    return ops::unary(layer.graph(), x, {ops::UnaryOp::Kind::tanh});
  };
  Recurrence recurrence(layer, 1);
  const TensorId hidden = recurrence.unroll(
      1, [&](TensorId from_input, TensorId fed_back, const Tensors&, TensorId flags) {
        const Shape& shape = layer.graph()[fed_back].shape;
        return Tensors{squash(ops::multiply_add_repeated(
            layer.graph(), flags, {shape[0], shape[1], 1}, fed_back, from_input))};
      });
  recurrence.add_tops(squash(recurrence.inner_product(hidden, layer.graph()[hidden].shape[1])));
}

void lstm_layer(Layer& layer) {
  Recurrence recurrence(layer, 2);
  recurrence.add_tops(recurrence.unroll(
      4, [&](TensorId from_input, TensorId fed_back, const Tensors& state, TensorId flags) {
        const ops::LstmState next =
            ops::lstm_cell(layer.graph(), from_input, fed_back, state[1], flags);
        return Tensors{next.hidden, next.cell};
      }));
}

const RegisterLayer kRnn(
    {.name = "RNN", .emit = rnn_layer, .bottoms = {2, 4}, .tops = {1, 2}, .has_matrix = true});
const RegisterLayer kLstm(
    {.name = "LSTM", .emit = lstm_layer, .bottoms = {2, 5}, .tops = {1, 3}, .has_matrix = true});

}  // namespace
}  // namespace learner::caffe
