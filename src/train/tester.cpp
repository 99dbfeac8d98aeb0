#include "train/tester.hpp"

#include <algorithm>

#include "report/probe_log.hpp"
#include "train/recordings.hpp"

namespace learner {

namespace {

bool reads_streams(const Net& net) {
  return std::ranges::any_of(
      net.layers, [](const Net::Layer& layer) { return learner::reads_streams(layer.spec.param); });
}

}  // namespace

Shard test_shard(const World& world, const CompiledNet& net, std::optional<Index> start,
                 Index batches, Index streams) {
  Shard shard = NetRunner::shard_of(world, net, start.value_or(0), batches);
  shard.repeats = !start;
  shard.most_damaged.reset();
  shard.streams = streams;
  if (reads_streams(net.net)) shard.ranks = 1;
  return shard;
}

void refuse_damage(World& world, const NetRunner& runner) {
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

Tester::Tester(Session& session, const CompiledNet& net, Index batches, std::optional<Index> start,
               Observer observe)
    : Tester(session, net, test_shard(session.world, net, start, batches, net.batch()),
             std::move(observe)) {}

Tester::Tester(Session& session, const CompiledNet& net, Tester& earlier)
    : Tester(session, net,
             test_shard(session.world, net, earlier.position_, 1, earlier.net_.batch()),
             earlier.observe_) {
  if (reads_streams(net.net)) runner_.continue_streams(earlier.runner_);
}

Tester::Tester(Session& session, const CompiledNet& net, const Shard& shard, Observer observe)
    : world_(session.world),
      net_(net),
      runner_(session, net, shard),
      observe_(std::move(observe)),
      position_(shard.start) {
  prepare_recordings(world_, net.net, shard.round_batches);
}

Scores Tester::run(const std::function<bool()>& gives_up) {
  const Shard& shard = runner_.shard();
  const ReportLayout& layout = net_.program.report;
  if (shard.repeats) runner_.restart_streams();
  // The loss, then every output, and then every probe.
  std::size_t values = 1 + layout.probes.size();
  for (const ReportLayout::Output& output : layout.outputs) values += output.count;
  std::vector<double> sums(values);
  std::vector<Recordings> recordings;

  const auto collect = [&] {
    Report report = runner_.take_report();
    if (observe_) observe_(report);
    if (!report.recordings.empty()) recordings.push_back(std::move(report.recordings));
    auto sum = sums.begin();
    *sum++ += report.loss;
    for (const OutputValues& output : report.outputs) {
      for (const double value : output.values) *sum++ += value;
    }
    for (const Magnitudes& probe : report.probes) *sum++ += probe.value;
  };
  constexpr Index kTurnsBetweenQuestions = 8;
  bool has_given_up = false;
  for (Index turn = 0; turn < divide_up<Index>(shard.round_batches, shard.ranks); ++turn) {
    has_given_up = turn % kTurnsBetweenQuestions == 0 &&
                   std::ranges::max(world_.gather(gives_up() ? 1 : 0)) == 1;
    if (has_given_up) break;
    if (turn >= shard.own_batches()) continue;
    if (runner_.pending_reports() == Executor::kInFlight) collect();
    runner_.launch_pass();
  }
  while (runner_.pending_reports() > 0) collect();
  if (has_given_up) return {};
  refuse_damage(world_, runner_);
  world_.sum(sums);

  for (double& sum : sums) sum /= static_cast<double>(shard.round_batches);
  Scores scores{.samples = shard.round_batches * net_.batch(), .loss = sums.front(), .outputs = {}};
  auto mean = sums.begin() + 1;
  for (const ReportLayout::Output& output : layout.outputs) {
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
