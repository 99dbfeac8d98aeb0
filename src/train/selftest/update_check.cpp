#include <fmt/format.h>

#include <numeric>

#include "engine/net.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::train::selftest {

using backend::State;

namespace {

using Values = std::vector<double>;

constexpr compiler::StepSize kUpdateSize{.rate = 0.1F,
                                         .momentum = 0.8F,
                                         .history_gain = 1.5F,
                                         .correction = 0.6F,
                                         .average_decay = 0.7F};
constexpr float kDecay = 0.05F;
constexpr int kSteps = 3;
constexpr int kPasses = 2;

double inner_product_of(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double norm(const Values& values) { return std::sqrt(inner_product_of(values, values)); }

Values uniform_values(Index count, float scale, std::uint64_t purpose) {
  Values values(count);
  for (Index i = 0; i < count; ++i) values[i] = scale * (2 * Random(purpose).uniform(i) - 1);
  return values;
}

struct ReferenceBlob {
  // What value i moves down by, at a rate that includes its multiplier.
  double descend(const ops::Descent& rule, std::size_t i, double rate) {
    using Method = ops::Descent::Method;
    const double m = kUpdateSize.momentum;
    const double decay = kDecay * weights[i];
    const bool is_decoupled = rule.method == Method::adamw || rule.method == Method::lamb;
    const double g = gradient[i] + (is_decoupled ? 0 : decay);
    double& h = history[i];
    double& second = second_history[i];
    if (rule.method == Method::sgd || rule.method == Method::nesterov) {
      const double before = kUpdateSize.history_gain * h;
      h = m * before + rate * g;
      return rule.method == Method::sgd ? h : (1 + m) * h - m * before;
    }
    if (rule.method == Method::adagrad || rule.method == Method::rmsprop) {
      h = rule.method == Method::adagrad ? h + g * g : std::lerp(g * g, h, rule.square_decay);
      return rate * g / (std::sqrt(h) + rule.delta);
    }
    if (rule.method == Method::adadelta) {
      h = std::lerp(g * g, h, m);
      const double step = g * std::sqrt(second + rule.delta) / std::sqrt(h + rule.delta);
      second = std::lerp(step * step, second, m);
      return rate * step;
    }
    h = std::lerp(g, h, m);
    second = std::lerp(g * g, second, rule.square_decay);
    return rate * (kUpdateSize.correction * h / (std::sqrt(second) + rule.delta) +
                   (is_decoupled ? decay : 0));
  }

  void step(const ops::TrustRule& rule, const ops::Descent& descent) {
    double ratio = 1;
    if (rule.kind != ops::TrustRule::Kind::none && norm(weights) > 0 && norm(gradient) > 0) {
      ratio = rule.kind == ops::TrustRule::Kind::lars
                  ? rule.coefficient * norm(weights) / (norm(gradient) + kDecay * norm(weights))
                  : (1 - kUpdateSize.momentum) * rule.coefficient * norm(weights) / norm(gradient);
    }
    if (rule.turbo) {
      const double norms = norm(gradient) * norm(history);
      cosine = 0.95 * cosine + 0.05 * (norms > 0 ? inner_product_of(gradient, history) / norms : 0);
      ratio = std::max(ratio - 0.9 * cosine, 0.0);
    }
    const double rate =
        rule.clips ? std::min<double>(kUpdateSize.rate, ratio) : kUpdateSize.rate * ratio;
    Values steps(weights.size());
    for (std::size_t i = 0; i < weights.size(); ++i) steps[i] = descend(descent, i, rate);
    const bool adapts = descent.method == ops::Descent::Method::lamb && norm(weights) > 0;
    const double stretch = adapts ? rate * norm(weights) / norm(steps) : 1;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] -= stretch * steps[i];
      average[i] = std::lerp(weights[i], average[i], kUpdateSize.average_decay);
    }
  }

  Values weights, gradient;
  Values history = Values(weights.size());
  Values second_history = history;
  Values average = weights;
  double cosine = 0;
};

// The objective is the sum of each blob times a constant, which is thus its gradient.
caffe::NetSpec net_of(const std::vector<ReferenceBlob>& blobs) {
  std::string text;
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    const Shape shape{std::ssize(blobs[i].weights)};
    text += parameter_layer(fmt::format("w{}", i), shape, true) +
            parameter_layer(fmt::format("g{}", i), shape, false) +
            fmt::format(
                "layer {{ type: 'Eltwise' bottom: ['w{0}', 'g{0}'] top: 'y{0}' loss_weight: 1 "
                "eltwise_param {{ operation: PROD }} }}",
                i);
  }
  return caffe::select_layers(caffe::parse_net(text, "selftest"), caffe::TRAIN, {});
}

}  // namespace

Errors check_update(const ops::TrustRule& trust, const ops::Descent& descent,
                    distributed::World& world, backend::Device& device) {
  // Several pieces; a ratio above the rate; and each of the norms at zero.
  std::vector<ReferenceBlob> blobs{{uniform_values(9001, 1, 1), uniform_values(9001, 1, 2)},
                                   {uniform_values(70, 8, 3), uniform_values(70, 0.5F, 4)},
                                   {Values(3), uniform_values(3, 1, 5)},
                                   {uniform_values(5, 1, 6), Values(5)}};
  const engine::Model model(
      {net_of(blobs)}, {}, device.target(),
      {.training = compiler::Training{
           .rule = {.weight_decay = kDecay, .trust = trust, .descent = descent, .averages = true},
           .parallel = {world.topology(), world.rank()},
           .passes = kPasses}});
  engine::Replica replica(world, device, model, 0);
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    const ReferenceBlob& blob = blobs[i];
    replica.state.write(State::Part::weights, 2 * i, {blob.weights.begin(), blob.weights.end()});
    replica.state.write(State::Part::weights, 2 * i + 1,
                        {blob.gradient.begin(), blob.gradient.end()});
  }
  replica.state.restart_average();
  engine::Net runner(replica);
  for (int step = 0; step < kSteps; ++step) {
    runner.enqueue_step(kUpdateSize);
    runner.take_result();
    for (ReferenceBlob& blob : blobs) blob.step(trust, descent);
  }
  Errors errors;
  errors.note_ops(*model.nets.front().program.update);
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    compare(errors.update, replica.state.read(State::Part::weights, 2 * i), blobs[i].weights);
    compare(errors.update, replica.state.read(State::Part::second_history, 2 * i),
            blobs[i].second_history);
    compare(errors.update, replica.state.read(State::Part::history, 2 * i), blobs[i].history);
    compare(errors.update, replica.state.read(State::Part::average, 2 * i), blobs[i].average);
  }
  return errors;
}

}  // namespace learner::train::selftest
