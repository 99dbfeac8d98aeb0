#include "fuzz/targets.hpp"

#include <catch2/catch.hpp>

#include "base/error.hpp"
#include "base/random.hpp"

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

}  // namespace
}  // namespace learner::fuzz
