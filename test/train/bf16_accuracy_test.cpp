// For docs/performance.md: learner_tests '[bf16_accuracy]', after tools/quickstart. It takes
// minutes.

#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <numeric>

#include "cpu/threads.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"
#include "train/weights.hpp"

namespace learner::testing {
namespace {

// The quick start has two ranks of 64.
constexpr int kGlobalBatch = 128;

double percent_right(Precision precision, int seed) {
  const Scratch scratch;
  const SolverSpec spec =
      read_solver("models/lenet/solver.prototxt",
                  fmt::format("random_seed: {} test_interval: 0 snapshot_prefix: '{}'", seed,
                              (scratch / "net").string()));
  TestDevice device(world(), 0, precision);
  Solver(world(), device, spec, {.batch_size = kGlobalBatch}).solve();
  const Model model(test_nets(spec), source_opener(), device.target(), {});
  Session session(world(), device, model, 0);
  initialise_weights(session,
                     {scratch / fmt::format("net_iter_{}.caffemodel", spec.param.max_iter())});
  const Scores scores = Tester(session, model.nets.front(), spec.param.test_iter(0), 0).run();
  return 100 * std::ranges::find(scores.outputs, "accuracy", &OutputValues::name)->values.front();
}

TEST_CASE("the quick start ends within half a point of fp32 in bf16", "[.bf16_accuracy]") {
  cpu::use_threads(world().core_share());
  const auto mean_of_seeds = [](Precision precision) {
    const std::array each{percent_right(precision, 1), percent_right(precision, 2),
                          percent_right(precision, 3)};
    const double mean = std::accumulate(each.begin(), each.end(), 0.0) / each.size();
    fmt::print("| {} | {:.2f}% | {:.2f}% |\n", name_of(precision), fmt::join(each, "%, "), mean);
    return mean;
  };
  const double exact = mean_of_seeds(Precision::fp32);
  CHECK(std::abs(mean_of_seeds(Precision::bf16) - exact) < 0.5);
}

}  // namespace
}  // namespace learner::testing
