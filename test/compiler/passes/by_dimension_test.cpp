#include <random>

#include "backend/cpu/cpu_device.hpp"
#include "compiler/ops/lanes.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::testing {
namespace {

// Half are grids, and half have hosts of any sizes. Ranks come in any order.
Topology random_topology(std::mt19937& random) {
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  const Grid grid{{up_to(3), up_to(3), up_to(2), up_to(2)}};
  const bool is_even = up_to(2) == 1;
  std::vector<std::string> hosts;
  for (int host = 0; host < (is_even ? grid.hosts() : grid.sizes[1] + 1); ++host) {
    hosts.insert(hosts.end(), is_even ? grid.sizes[0] : up_to(5), std::to_string(host));
  }
  std::ranges::shuffle(hosts, random);
  return is_even ? Topology(hosts).in_racks(grid) : Topology(hosts);
}

TEST_CASE("collectives are right for any topology, order of ranks and size", "[passes]") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 150; ++trial) {
    const Topology topology = random_topology(random);
    const Index count = 1 + random() % (trial % 3 == 0 ? 70 : 3000);
    const bool rounds = trial % 2 == 0;
    CAPTURE(trial, topology.name(), count, rounds);
    TestDevice device(world(), 0);
    CHECK(selftest::check_collectives(topology, count, rounds, device).worst() == 0);
  }
}

TEST_CASE("a long buffer is summed in chunks", "[passes]") {
  const auto device = cpu::make_device(world(), 2);
  CHECK(selftest::check_collectives(Topology({"a", "b"}), (8 << 20) + 65, false, *device).worst() ==
        0);
}

TEST_CASE("bf16 rounds ties to even, and keeps what is not finite", "[passes]") {
  const auto rounded = [](std::uint32_t bits) { return ops::rounded_upper_half(bits); };
  CHECK(rounded(0x3f808000) == 0x3f80);
  CHECK(rounded(0x3f818000) == 0x3f82);
  CHECK(rounded(0xbf808001) == 0xbf81);
  CHECK(rounded(0xff800000) == 0xff80);
  CHECK(rounded(0x7f800001) == 0x7fc0);
  CHECK(rounded(0xffffffff) == 0xffff);
}

}  // namespace
}  // namespace learner::testing
