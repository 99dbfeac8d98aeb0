#include "fuzz/targets.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "support/catch.hpp"

namespace learner::fuzz {
namespace {

TEST_CASE("each fuzz target takes its seeds, and at worst refuses them with a byte changed",
          "[fuzz]") {
  const Target target = GENERATE(from_range(targets()));
  const std::vector<std::string> seeds = target.seeds();
  CAPTURE(target.name);
  for (const std::string& seed : seeds) {
    CAPTURE(seed);
    CHECK_NOTHROW(target.read(seed));
  }
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Random random(trial);
    std::string bytes = seeds[trial % seeds.size()];
    bytes[random.below(0, bytes.size())] = static_cast<char>(random.bits(1));
    try {
      target.read(bytes);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("nets that the fuzzer once broke on plan or are refused, on any number of ranks",
          "[fuzz]") {
  const Target& plan = *std::ranges::find(targets(), "plan", &Target::name);
  // The target takes its ranks and precision from the length of the text.
  const std::string padding(GENERATE(range(0, 6)), ' ');
  const auto net = [&](const std::string& sizes, const std::string& layer) {
    return fmt::format(
        "layer {{ type: 'Parameter' top: 'a' parameter_param {{ shape {{ dim: [{}] }} }} }}"
        "layer {{ {} bottom: 'a' top: 'y' }} layer {{ type: 'Power' bottom: 'y' top: 'z' "
        "loss_weight: 1 }}{}",
        sizes, layer, padding);
  };
  CHECK_NOTHROW(plan.read(net("3, 46341", "type: 'Threshold'")));
  CHECK_THROWS_WITH(
      plan.read(net("46341, 5", "type: 'BatchNorm' batch_norm_param { stats_batch_size: 3 }")),
      Catch::Contains("the limit is 1024"));
}

}  // namespace
}  // namespace learner::fuzz
