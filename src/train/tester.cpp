#include "train/tester.hpp"

namespace learner {

void Scores::merge(const Scores& other) {
  if (samples == 0) {
    *this = other;
    return;
  }
  samples += other.samples;
  const double share = static_cast<double>(other.samples) / static_cast<double>(samples);
  loss += (other.loss - loss) * share;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    // An output with a value for each sample is shorter for a short batch.
    std::vector<double>& values = outputs[i].values;
    for (std::size_t j = 0; j < std::min(values.size(), other.outputs[i].values.size()); ++j) {
      values[j] += (other.outputs[i].values[j] - values[j]) * share;
    }
  }
}

Tester::Tester(Session& session, const CompiledNet& net, Index batches, Index start)
    : world_(session.world),
      program_(net.program),
      runner_(session, net, start, batches),
      position_(start) {}

Scores Tester::run(const std::function<bool()>& gives_up) {
  const Shard& shard = runner_.shard();
  Index values = 1;  // The loss, and then every output.
  for (const ReportLayout::Output& output : program_.report.outputs) values += output.count;
  std::vector<double> sums(values);

  const auto collect = [&] {
    const Report report = runner_.take_report();
    auto sum = sums.begin();
    *sum++ += report.loss;
    for (const OutputValues& output : report.outputs) {
      for (const double value : output.values) *sum++ += value;
    }
  };
  Index batches = 0;
  for (; batches < shard.own_batches() && !gives_up(); ++batches) {
    if (runner_.pending_reports() == Executor::kInFlight) collect();
    runner_.launch_pass();
  }
  while (runner_.pending_reports() > 0) collect();
  sums.push_back(static_cast<double>(batches));
  world_.sum(sums);
  if (sums.back() < static_cast<double>(shard.round_batches)) return {};

  for (double& sum : sums) sum /= static_cast<double>(shard.round_batches);
  Scores scores{.samples = shard.round_batches * shard.batch, .loss = sums.front(), .outputs = {}};
  auto mean = sums.begin() + 1;
  for (const ReportLayout::Output& output : program_.report.outputs) {
    scores.outputs.push_back({output.name, output.loss_weight, {mean, mean + output.count}});
    mean += output.count;
  }
  position_ += scores.samples;
  return scores;
}

}  // namespace learner
