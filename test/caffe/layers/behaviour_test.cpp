// Caffe's corner cases, against values that were worked out on paper.

#include <fmt/ranges.h>

#include "engine/weights.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

using Values = std::vector<float>;

std::string input(const std::string& name, const std::string& dims) {
  return fmt::format(
      "layer {{ name: '{0}' type: 'Parameter' top: '{0}' parameter_param {{ shape {{ dim: [{1}] }} "
      "}} }}",
      name, dims);
}

struct Outcome {
  std::map<std::string, Values> outputs;
  std::vector<Values> gradients;
  double loss;
};

// One step at a learning rate of 1, so that the momentum buffer is the gradient.
Outcome run(const std::string& net, const std::vector<Values>& inputs) {
  TestDevice device(world(), 0);
  const Model model({net_from_text(net)}, {}, device.target(), {.training = Training{}});
  Replica replica(world(), device, model, 0);
  initialise_weights(replica, {});
  for (ParameterId id = 0; id < inputs.size(); ++id)
    replica.state.write(State::Part::weights, id, inputs[id]);
  Net runner(replica);
  runner.enqueue_step({.rate = 1});
  const StepResult result = runner.take_result();
  Outcome outcome{{}, {}, result.loss};
  for (const OutputValues& output : result.outputs) {
    outcome.outputs[output.name] = {output.values.begin(), output.values.end()};
  }
  for (ParameterId id = 0; id < inputs.size(); ++id) {
    outcome.gradients.push_back(replica.state.read(State::Part::history, id));
  }
  return outcome;
}

TEST_CASE("the first of equal values wins a max pool, and takes the gradient", "[layers]") {
  const Outcome outcome = run(input("x", "1, 1, 2, 2") +
                                  "layer { type: 'Pooling' bottom: 'x' top: ['y', 'mask'] "
                                  "loss_weight: [1, 0] pooling_param { kernel_size: 2 } }",
                              {{-4, -3, -3, -3}});
  CHECK(outcome.outputs.at("y") == Values{-3});
  CHECK(outcome.outputs.at("mask") == Values{1});
  CHECK(outcome.gradients[0] == Values{0, 1, 0, 0});
}

TEST_CASE("powers and logarithms keep their meaning at and below 0", "[layers]") {
  const auto text_of = [](const std::string& layer) {
    const Values x{-2, 0, 4, 1, -2, 0, 4, 1};  // Enough for a vector.
    const Values y =
        run(input("x", "8") + "layer { bottom: 'x' top: 'y' " + layer + "}", {x}).outputs.at("y");
    return fmt::format("{:.4g}", fmt::join(std::span(y).first(3), " "));
  };
  CHECK(text_of("type: 'Power' power_param { power: 3 }") == "-8 0 64");
  CHECK(text_of("type: 'Power' power_param { power: -2 }") == "0.25 inf 0.0625");
  CHECK(text_of("type: 'Power' power_param { power: 0 }") == "1 1 1");
  CHECK(text_of("type: 'Exp' exp_param { base: 1 }") == "1 1 1");
  CHECK_THAT(text_of("type: 'Power' power_param { power: 0.5 }"), Catch::EndsWith("nan 0 2"));
  CHECK_THAT(text_of("type: 'Log' log_param { base: 2 }"), Catch::EndsWith("nan -inf 2"));
}

TEST_CASE("a constant has a gradient of 0, also where a formula's slope is infinite", "[layers]") {
  const std::string layer = GENERATE("type: 'MVN'", "type: 'MVN' mvn_param { eps: 1e-14 }",
                                     "type: 'Power' power_param { power: 0.5 scale: 0 }");
  const Outcome outcome =
      run(input("x", "1, 1, 4") + "layer { bottom: 'x' top: 'y' loss_weight: 1 " + layer + "}",
          {Values(4)});
  CHECK(outcome.loss == 0);
  CHECK(outcome.outputs.at("y") == Values(4));
  CHECK(outcome.gradients[0] == Values(4));
}

TEST_CASE("the last of equal values wins ArgMax", "[layers]") {
  const Outcome outcome =
      run(input("x", "1, 4") +
              "layer { type: 'ArgMax' bottom: 'x' top: 'y' argmax_param { top_k: 3 } }",
          {{5, 1, 5, 3}});
  CHECK(outcome.outputs.at("y") == Values{2, 0, 3});
}

TEST_CASE("two passes of a recurrent layer go on like one of twice the length", "[layers]") {
  const std::string type = GENERATE("RNN", "LSTM");
  const auto last_outputs = [&](int steps, int passes) {
    const NetSpec net = net_from_text(
        fmt::format("layer {{ type: 'DummyData' top: ['x', 'flags'] dummy_data_param {{ shape {{ "
                    "dim: [{0}, 2, 3] }} shape {{ dim: [{0}, 2] }} "
                    "data_filler {{ value: 1 }} }} }} layer {{ name: 'r' type: '{1}' bottom: ['x', "
                    "'flags'] top: 'y' "
                    "recurrent_param {{ num_output: 3 weight_filler {{ type: 'xavier' }} }} }}",
                    steps, type));
    TestDevice device(world(), 0);
    const Model model({net}, {}, device.target(), {});
    Replica replica(world(), device, model, 0);
    initialise_weights(replica, {});
    Net runner(replica);
    std::vector<double> y;
    for (int pass = 0; pass < passes; ++pass) {
      runner.enqueue_step({});
      y = runner.take_result().outputs.at(0).values;
    }
    return Values(y.end() - 6, y.end());
  };
  CHECK(relative_distance(last_outputs(1, 2), last_outputs(2, 1)) < 1e-6);
  CHECK(relative_distance(last_outputs(1, 1), last_outputs(2, 1)) > 1e-2);
}

TEST_CASE("label smoothing moves the gradient's targets, and leaves the loss", "[layers]") {
  const Outcome outcome = run(input("x", "2, 5") + input("label", "2") +
                                  "layer { type: 'SoftmaxWithLoss' bottom: ['x', 'label'] "
                                  "loss_param { label_smoothing: 0.2 ignore_label: 4 } }",
                              {Values(10), {1, 4}});
  CHECK(outcome.loss == Approx(std::log(5)));
  CHECK_THAT(outcome.gradients[0],
             Catch::Matchers::Approx(Values{0.15F, -0.65F, 0.15F, 0.15F, 0.15F, 0, 0, 0, 0, 0}));
}

TEST_CASE("an average counts padding but not the overhang beyond it", "[layers]") {
  const Outcome outcome =
      run(input("x", "1, 1, 1, 4") +
              "layer { type: 'Pooling' bottom: 'x' top: 'y' pooling_param { pool: AVE kernel_h: 1 "
              "kernel_w: 3 stride: 2 pad_w: 1 } }",
          {{3, 6, 9, 12}});
  CHECK(outcome.outputs.at("y") == Values{3, 9, 6});
}

TEST_CASE("in a tie of Eltwise MAX the second bottom beats the first, and both the third",
          "[layers]") {
  const Outcome outcome = run(input("a", "3") + input("b", "3") + input("c", "3") +
                                  "layer { type: 'Eltwise' bottom: ['a', 'b', 'c'] top: 'y' "
                                  "loss_weight: 1 eltwise_param { operation: MAX } }",
                              {{1, 1, 0}, {1, 0, 0}, {1, 1, 1}});
  CHECK(outcome.gradients == std::vector<Values>{{0, 1, 0}, {1, 0, 0}, {0, 0, 1}});
}

TEST_CASE("at zero, ReLU takes the negative side's gradient", "[layers]") {
  const Outcome outcome = run(input("x", "3") +
                                  "layer { type: 'ReLU' bottom: 'x' top: 'y' loss_weight: 2 "
                                  "relu_param { negative_slope: 0.25 } }",
                              {{-4, 0, 4}});
  CHECK(outcome.gradients[0] == Values{0.5, 0.5, 2});
  CHECK(outcome.loss == 6);
}

TEST_CASE("a tie counts against accuracy, and so does a score that is no number", "[layers]") {
  const Outcome outcome = run(input("x", "4, 2") + input("labels", "4") +
                                  "layer { type: 'Accuracy' bottom: ['x', 'labels'] top: 'y' }",
                              {{1, 1, 2, 1, NAN, 0, 0, 1}, {0, 0, 0, 1}});
  CHECK(outcome.outputs.at("y") == Values{0.5});
}

TEST_CASE("the loss floors a probability, and its gradient does not", "[layers]") {
  const Outcome outcome = run(input("x", "1, 2") + input("labels", "1") +
                                  "layer { type: 'SoftmaxWithLoss' bottom: ['x', 'labels'] }",
                              {{500, -500}, {1}});
  CHECK(outcome.loss == Approx(87.3365));
  CHECK(outcome.gradients[0] == Values{1, -1});
  CHECK(outcome.outputs.empty());
}

TEST_CASE("with every label ignored, the loss is zero", "[layers]") {
  const Outcome outcome = run(input("x", "2, 2") + input("labels", "2") +
                                  "layer { type: 'SoftmaxWithLoss' bottom: ['x', 'labels'] "
                                  "loss_param { ignore_label: 255 } }",
                              {{1, 2, 3, 4}, {255, 255}});
  CHECK(outcome.loss == 0);
  CHECK(outcome.gradients[0] == Values(4, 0));
}

TEST_CASE("a label that is negative, too large or no whole number is an error", "[layers]") {
  const float label = GENERATE(-1.0F, 2.0F, 3e9F, 0.5F, NAN);
  const char* complaint =
      std::floor(label) == label ? "outside the 2 classes" : "not a whole number";
  const std::string type = GENERATE("SoftmaxWithLoss", "Accuracy");
  CHECK_THROWS_WITH(
      run(input("x", "2, 2") + input("labels", "2") + "layer { name: 'l' type: '" + type +
              "' bottom: ['x', 'labels'] top: 'y' }",
          {{1, 2, 3, 4}, {0, label}}),
      Catch::Contains(fmt::format("layer \"l\": the label {:g} is {}", label, complaint)));
}

TEST_CASE("propagate_down stops one edge only", "[layers]") {
  const Outcome outcome =
      run(input("x", "1") +
              "layer { type: 'Eltwise' bottom: ['x', 'x'] top: 'y' loss_weight: 1 "
              "propagate_down: [false, true] eltwise_param { coeff: [2, 3] } }",
          {{1}});
  CHECK(outcome.gradients[0] == Values{3});
}

TEST_CASE("batch statistics survive a mean far above the deviation", "[layers]") {
  const Outcome outcome =
      run(input("x", "2, 1") +
              "layer { type: 'BatchNorm' bottom: 'x' top: 'y' batch_norm_param { eps: 0 } }",
          {{100000, 100002}});
  CHECK(outcome.outputs.at("y") == Values{-1, 1});
}

}  // namespace
}  // namespace learner::testing
