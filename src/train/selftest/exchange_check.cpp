#include "compiler/ops/collectives.hpp"
#include "compiler/ops/statistics.hpp"
#include "compiler/passes/passes.hpp"
#include "train/selftest/selftest.hpp"
#include "train/selftest/simulated_ranks.hpp"

namespace learner::train::selftest {
namespace {

using Kind = ops::Collective::Kind;

std::vector<float> normal_values(int rank, Index count) {
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) values[i] = Random(rank).normal(i);
  return values;
}

// Rounds to eight significant bits, with ties to even.
double rounded_to_bf16(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256) / 256, exponent);
}

class CollectiveTrial {
 public:
  CollectiveTrial(const ops::Collective& collective, const compiler::Topology& topology,
                  backend::Device& device, Errors& errors)
      : count_(collective.count),
        size_(topology.ranks()),
        errors_(errors),
        ranks_(topology, device, [&](const compiler::DataParallelConfig& /*parallel*/) {
          compiler::Graph graph;
          graph.emit(collective, {}, {graph.add_exchanged(collective.count)});
          return graph;
        }) {
    for (int rank = 0; rank < size_; ++rank) errors.note_ops(ranks_.plan(rank));
  }

  // Returns the result that all ranks have.
  std::vector<float> run(const std::function<std::vector<float>(int rank)>& values_of) {
    for (int rank = 0; rank < size_; ++rank) ranks_.write(rank, values_of(rank));
    ranks_.run();
    std::vector<float> result = ranks_.read(0, count_);
    for (int rank = 1; rank < size_; ++rank) {
      if (ranks_.read(rank, count_) != result) errors_.update = INFINITY;
    }
    return result;
  }

 private:
  const Index count_;
  const int size_;
  Errors& errors_;
  SimulatedRanks ranks_;
};

}  // namespace

Errors check_collectives(const compiler::Topology& topology, Index count, bool rounds,
                         backend::Device& device) {
  Errors errors;
  CollectiveTrial reduce({Kind::all_reduce, count, rounds}, topology, device, errors);
  reduce.run([&](int rank) { return normal_values(rank, count); });
  // Sums of small whole numbers are exact in bf16 too.
  std::vector<double> sums(count);
  const std::vector<float> summed = reduce.run([&](int rank) {
    std::vector<float> values = normal_values(rank, count);
    for (Index i = 0; i < count; ++i) sums[i] += values[i] = std::round(2 * values[i]);
    return values;
  });
  compare(errors.gradient, summed, sums);

  const Index all = count * topology.ranks();
  std::vector<double> parts;
  const std::vector<float> gathered =
      CollectiveTrial({Kind::all_gather, all, rounds}, topology, device, errors).run([&](int rank) {
        std::vector<float> values(all, NAN);
        std::ranges::copy(normal_values(rank, count), values.begin() + rank * count);
        for (const float value : normal_values(rank, count)) {
          parts.push_back(rounds ? rounded_to_bf16(value) : value);
        }
        return values;
      });
  compare(errors.forward, gathered, parts);
  return errors;
}

Errors check_shared_statistics(int ranks, backend::Device& device) {
  constexpr Index kRows = 4;
  constexpr Index kChannels = 64;
  constexpr float kEpsilon = 0.1F;
  SimulatedRanks job(compiler::Topology(compiler::Grid{{ranks}}), device,
                     [&](const compiler::DataParallelConfig& parallel) {
                       compiler::Graph graph;
                       const compiler::TensorId x = graph.add_exchanged(kRows * kChannels);
                       graph.emit(ops::BatchStatistics(kRows, kChannels, kEpsilon), {x},
                                  {graph.add_exchanged(2 * kChannels),
                                   graph.add_exchanged(kChannels), graph.add_exchanged(kChannels)});
                       compiler::join_ranks(
                           graph, {parallel.topology, parallel.rank, {.shares_statistics = true}},
                           device.target());
                       return graph;
                     });
  std::vector<float> x;
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<float> own = normal_values(rank, kRows * kChannels);
    for (float& value : own) value += static_cast<float>(rank);
    job.write(rank, own);
    x.insert(x.end(), own.begin(), own.end());
  }
  job.run();

  const auto rows = static_cast<double>(kRows * ranks);
  std::vector<double> want(4 * kChannels);
  for (Index channel = 0; channel < kChannels; ++channel) {
    double mean = 0;
    double squares = 0;
    for (Index i = channel; i < std::ssize(x); i += kChannels) mean += x[i] / rows;
    for (Index i = channel; i < std::ssize(x); i += kChannels) squares += std::pow(x[i] - mean, 2);
    want[channel] = want[2 * kChannels + channel] = mean;
    want[kChannels + channel] = 1 / std::sqrt(squares / rows + kEpsilon);
    want[3 * kChannels + channel] = squares / (rows - 1);
  }
  Errors errors;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<float> got = job.read(rank, (kRows + 4) * kChannels);
    compare(errors.forward, std::vector(got.begin() + kRows * kChannels, got.end()), want);
    errors.note_ops(job.plan(rank));
  }
  return errors;
}

}  // namespace learner::train::selftest
