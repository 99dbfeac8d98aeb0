#include "base/error.hpp"
#include "distributed/comm/ddl.hpp"
#include "support/catch.hpp"

namespace learner {

using compiler::Topology;

namespace {

TEST_CASE("hosts are found in any order of ranks", "[comm]") {
  const Topology topology({"c", "a", "d", "b", "a", "c", "b", "d"});
  CHECK(topology.name() == "2x4x1");
  CHECK(topology.ranks_on(0) == std::vector{0, 5});
  CHECK_FALSE(topology.fits({{4, 2}}));
  CHECK_FALSE(topology.fits({{2, 2, 1}}));
  REQUIRE(topology.fits({{2, 2, 2}}));
  const Topology racks = topology.in_racks({{2, 2, 2}});
  CHECK(racks.dimension_between(0, 5) == 0);
  CHECK(racks.dimension_between(0, 4) == 1);
  CHECK(racks.dimension_between(0, 2) == 2);
  CHECK(racks.dimension_between(0, 3) == 2);
  CHECK(Topology({"a", "b", "a", "a"}).name() == "3+1");
  CHECK_FALSE(Topology({"a", "b", "a", "a"}).fits({{2, 2}}));
}

TEST_CASE("all of DDL's options are read", "[comm]") {
  const distributed::DdlOptions options = distributed::parse_ddl(
      " -dev_sync 2\t-mode r:4X16x2x2 -dump_iter=100 --rebind_iter 20 -dbg_level 1 ");
  CHECK(options.grid->sizes == std::vector{4, 16, 2, 2});
  CHECK(options.dump_interval == 100);
  CHECK(options.verbosity == 1);
  CHECK(options.asks_to_rebind);
  for (const char mode : std::string("npbrmc")) {
    CHECK(distributed::parse_ddl(fmt::format("-mode {}:4x1", mode)).is_hierarchical ==
          (mode != 'n' && mode != 'p'));
  }
  CHECK_FALSE(distributed::parse_ddl("-mode b").grid);
  CHECK_FALSE(distributed::parse_ddl("").is_hierarchical);
}

TEST_CASE("a wrong option of DDL's is named", "[comm]") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"-mod n:4", "did you mean \"mode\""},
      {"n:4x1x1", "it has -mode, -dev_sync"},
      {"-mode", "-mode needs a value"},
      {"-mode 4x1x1", "give n, p, b, r, m or c"},
      {"-mode :4", "give n, p, b, r, m or c"},
      {"-mode n:4x0x1", "\"4x0x1\" is not a topology"},
      {"-mode n:4xx1", "is not a topology"},
      {"-mode n:1x1x1x1x1", "is not a topology"},
      {"-mode n:99999x99999x99999", "exceeds the limit of 65536 ranks"},
      {"-mode n:2 -mode b:2", "has -mode twice"},
      {"-dev_sync 3", "from 0 to 2"},
      {"-dump_iter often", "-dump_iter is \"often\""},
  }));
  CHECK_THROWS_AS(distributed::parse_ddl(text), UsageError);
  CHECK_THROWS_WITH(distributed::parse_ddl(text), Catch::Contains(message));
}

}  // namespace
}  // namespace learner
