#include "engine/evaluation.hpp"

#include <algorithm>

#include "engine/recordings.hpp"
#include "monitor/caffe_log.hpp"

namespace learner {

namespace {

bool has_text_source(const NetGraph& net) {
  return std::ranges::any_of(
      net.layers, [](const NetGraph::Layer& layer) { return reads_streams(layer.spec.param); });
}

}  // namespace

Shard test_shard(const World& world, const CompiledNet& net, std::optional<Index> start,
                 Index batches, Index streams) {
  Shard shard = Net::shard_of(world, net, start.value_or(0), batches);
  shard.repeats = !start;
  shard.most_damaged.reset();
  shard.streams = streams;
  if (has_text_source(net.net)) shard.ranks = 1;
  return shard;
}

void refuse_damage(World& world, const Net& runner) {
  for (const std::string& damage : world.gather_text(runner.damage())) {
    if (damage.empty()) continue;
    fail<DamagedTest>(
        "{}. No other record may take its place in a test; convert the data again without it",
        damage);
  }
}

void Scores::merge(const Scores& other) {
  if (samples == 0) {
    *this = other;
    return;
  }
  samples += other.samples;
  append(recordings, other.recordings);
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

Tester::Tester(Replica& replica, const CompiledNet& net, Index batches, std::optional<Index> start,
               Observer observe)
    : Tester(replica, net, test_shard(replica.world, net, start, batches, net.batch()),
             std::move(observe)) {}

Tester::Tester(Replica& replica, const CompiledNet& net, Tester& earlier)
    : Tester(replica, net,
             test_shard(replica.world, net, earlier.position_, 1, earlier.net_.batch()),
             earlier.observe_) {
  if (has_text_source(net.net)) runner_.continue_streams(earlier.runner_);
}

Tester::Tester(Replica& replica, const CompiledNet& net, const Shard& shard, Observer observe)
    : world_(replica.world),
      net_(net),
      runner_(replica, net, shard),
      observe_(std::move(observe)),
      position_(shard.start) {
  prepare_recordings(world_, net.net, shard.round_batches);
}

Scores Tester::run(const std::function<bool()>& gives_up) {
  const Shard& shard = runner_.shard();
  const ResultLayout& layout = net_.program.result;
  if (shard.repeats) runner_.restart_streams();
  // The loss, then every output, and then every probe.
  std::size_t values = 1 + layout.probes.size();
  for (const ResultLayout::Output& output : layout.outputs) values += output.count;
  std::vector<double> sums(values);
  std::vector<Recordings> recordings;

  const auto collect = [&] {
    StepResult result = runner_.take_result();
    if (observe_) observe_(result);
    if (!result.recordings.empty()) recordings.push_back(std::move(result.recordings));
    auto sum = sums.begin();
    *sum++ += result.loss;
    for (const OutputValues& output : result.outputs) {
      for (const double value : output.values) *sum++ += value;
    }
    for (const Magnitudes& probe : result.probes) *sum++ += probe.value;
  };
  constexpr Index kTurnsBetweenQuestions = 8;
  bool has_given_up = false;
  for (Index turn = 0; turn < divide_up<Index>(shard.round_batches, shard.ranks); ++turn) {
    has_given_up = turn % kTurnsBetweenQuestions == 0 &&
                   std::ranges::max(world_.gather(gives_up() ? 1 : 0)) == 1;
    if (has_given_up) break;
    if (turn >= shard.own_batches()) continue;
    if (runner_.pending_results() == Executor::kInFlight) collect();
    runner_.enqueue_pass();
  }
  while (runner_.pending_results() > 0) collect();
  if (has_given_up) return {};
  refuse_damage(world_, runner_);
  world_.sum(sums);

  for (double& sum : sums) sum /= static_cast<double>(shard.round_batches);
  Scores scores{.samples = shard.round_batches * net_.batch(), .loss = sums.front(), .outputs = {}};
  auto mean = sums.begin() + 1;
  for (const ResultLayout::Output& output : layout.outputs) {
    scores.outputs.push_back({output.name, output.loss_weight, {mean, mean + output.count}});
    mean += output.count;
  }
  std::vector<Magnitudes> probes(layout.probes.size());
  for (Magnitudes& probe : probes) probe.value = *mean++;
  log_probes(net_.net.graph, probes);
  if (!layout.recordings.empty()) scores.recordings = gather_recordings(world_, recordings);
  if (!shard.repeats) position_ += scores.samples;
  return scores;
}

}  // namespace learner
