// RNN and LSTM in their first pass, and their cases.

#include <cmath>

#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
namespace {

double gate_of(double x) { return 1 / (1 + std::exp(-x)); }

// Row `out` of the weights times the last axis of x, at the leading positions `at`.
double dot(const Array& weights, Index out, const Array& x, Shape at) {
  double sum = 0;
  for (at.push_back(0); at.back() < x.shape.back(); ++at.back())
    sum += weights[{out, at.back()}] * x[at];
  return sum;
}

// The first of `parts` states is the hidden one. unit(sum, flag, states, position) moves them on at
// one position, where sum(gate) is that gate's input.
template <class Unit>
Arrays unroll(const ReferenceCall& call, std::size_t parts, const Unit& unit) {
  const caffe::RecurrentParameter& p = call.param().recurrent_param();
  const Arrays& in = call.bottoms;
  const Index width = p.num_output();
  const bool has_context = in.size() - (p.expose_hidden() ? parts : 0) == 3;
  Arrays states(parts, Array({1, in[0].shape[1], width}));
  if (p.expose_hidden()) states.assign(in.end() - static_cast<Index>(parts), in.end());
  Array hidden(with_axis(states[0].shape, 0, in[0].shape[0]));
  for (Index step = 0; step < hidden.shape[0]; ++step) {
    const Array before = states[0];
    for_positions(before.shape, [&](const Shape& at) {
      const double flag = in[1][{step, at[1]}];
      const auto sum = [&](Index gate) {
        const Index out = gate * width + at[2];
        return dot(call.blobs[0], out, in[0], {step, at[1]}) + call.blobs[1].values[out] +
               (has_context ? dot(call.blobs[2], out, in[2], {at[1]}) : 0) +
               flag * dot(call.blobs[has_context ? 3 : 2], out, before, {0, at[1]});
      };
      unit(sum, flag, states, at);
      hidden[with_axis(at, 0, step)] = states[0][at];
    });
  }
  states.insert(states.begin(), hidden);
  return states;
}

Arrays rnn(const ReferenceCall& call) {
  Arrays tops =
      unroll(call, 1, [](const auto& sum, double /*flag*/, Arrays& states, const Shape& at) {
        states[0][at] = std::tanh(sum(0));
      });
  tops[0] = tabulate(tops[0].shape, [&](const Shape& at) {
    return std::tanh(dot(call.blobs.end()[-2], at[2], tops[0], {at[0], at[1]}) +
                     call.blobs.back().values[at[2]]);
  });
  return tops;
}

Array transposed(const Array& x) {
  const auto swap = [](Shape at) {
    std::swap(at[0], at[1]);
    return at;
  };
  return tabulate(swap(x.shape), [&](const Shape& at) { return x[swap(at)]; });
}

Arrays lstm_by_steps(const ReferenceCall& call) {
  return unroll(call, 2, [](const auto& sum, double flag, Arrays& states, const Shape& at) {
    double& cell = states[1][at];
    cell = flag * gate_of(sum(1)) * cell + gate_of(sum(0)) * std::tanh(sum(3));
    states[0][at] = gate_of(sum(2)) * std::tanh(cell);
  });
}

Arrays lstm(const ReferenceCall& call) {
  if (!call.param().recurrent_param().streams_first()) return lstm_by_steps(call);
  const Arrays bottoms{transposed(call.bottoms[0]), transposed(call.bottoms[1])};
  return {transposed(lstm_by_steps({call.spec, bottoms, call.blobs, call.seed, call.source})[0])};
}

}  // namespace

ReferenceLayers recurrent_references() { return {{"LSTM", lstm}, {"RNN", rnn}}; }

std::vector<Case> recurrent_cases() {
  const Shape steps{4, 3, 2};
  const Shape state{1, 3, 5};
  const auto of = [&](const std::string& type, std::vector<Shape> inputs,
                      const std::string& bottoms, const std::string& tops,
                      const std::string& settings) {
    return Case{
        type + " { " + settings + " }",
        std::move(inputs),
        {flags_of_labels(), layer(type, bottoms, tops, "recurrent_param { " + settings + " }")},
        {4, 3}};
  };
  return {
      of("RNN", {steps, {3, 2}}, "a flags b", "y", "num_output: 3"),
      of("LSTM", {steps}, "a flags", "y", "num_output: 8"),
      of("LSTM", {steps}, "a flags", "y", "num_output: 5 streams_first: true"),
      of("LSTM", {steps, state, state}, "a flags b c", "all h y",
         "num_output: 5 expose_hidden: true"),
  };
}

}  // namespace learner::train::selftest
