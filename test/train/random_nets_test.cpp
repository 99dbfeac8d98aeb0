#include "backend/cpu/cpu_device.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/random_net.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

constexpr int kRandomNetBatch = 6;
constexpr double kTolerance = 1e-4;

struct Trained {
  std::vector<float> weights;
  std::vector<float> history;  // Nothing but gradients, so no large weight hides a wrong one.
};

Trained train_two_steps(World& ranks, Device& device, const SolverSpec& spec,
                        const SolverOptions& options) {
  Solver solver(ranks, device, spec, options);
  solver.step();
  solver.step();
  const std::vector<float> values = state_values(solver.replica());
  const auto middle = values.begin() + std::ssize(values) / 2;
  return {{values.begin(), middle}, {middle, values.end()}};
}

void check_matches(const Trained& got, const Trained& want) {
  CHECK(relative_distance(got.weights, want.weights) < kTolerance);
  CHECK(relative_distance(got.history, want.history) < kTolerance);
}

TEST_CASE("random nets match fused and unfused, on one rank and on all", "[train][ranks]") {
  const unsigned seed = GENERATE(range(0U, 30U));
  const std::string net = random_net(seed);
  CAPTURE(seed, net);
  const Scratch scratch;
  const SolverSpec spec = write_job(scratch, false, "weight_decay: 0");
  scratch.write("net.prototxt", net);
  World alone(World::Alone{}, world());
  const Trained plain =
      train_two_steps(alone, *cpu::make_device(alone, 1), spec, {.left_out = kAllFusions});
  REQUIRE(std::ranges::count(plain.history, 0.0F) < std::ssize(plain.history));

  SolverOptions parallel{.batch_size = kRandomNetBatch / world().size(),
                         .parallel = on_pretend_hosts(2, {.shares_statistics = true})};
  check_matches(train_two_steps(world(), *cpu::make_device(world(), 1), spec, parallel), plain);
  parallel.left_out = {static_cast<Fusion>(seed % kAllFusions.size())};
  TestDevice strict(world(), seed);
  check_matches(train_two_steps(world(), strict, spec, parallel), plain);
}

}  // namespace
}  // namespace learner::testing
