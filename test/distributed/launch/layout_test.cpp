#include "distributed/launch/layout.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::distributed::launch {
namespace {

using Slots = std::vector<std::string>;
using testing::Scratch;

// Two sockets of eight cores; three GPUs are on the second.
const Machine kMachine{{8, 8}, {{8, 8}, {0, 8}, {8, 8}, {8, 8}}};

TEST_CASE("ranks get equal parts of the cores nearest their GPUs", "[launch]") {
  CHECK(slots_for(kMachine, 4, {0, 1, 2, 3}) == Slots{"1:0-1", "0:0-7", "1:2-3", "1:5-6"});
  CHECK(slots_for(kMachine, 2, {3, 2, 1}) == Slots{"1:0-3", "1:4-7"});
  CHECK(slots_for(kMachine, 4, {}) == Slots{"0:0-3", "0:4-7", "1:0-3", "1:4-7"});
  CHECK(slots_for(kMachine, 3, {}) == Slots{"0:0-4", "5-9", "1:2-6"});
  CHECK(slots_for({{2}, {}}, 3, {}) == Slots(3, "0:0-1"));
}

TEST_CASE("ranks are dealt in turn, within each host's limit", "[launch]") {
  CHECK(deal_ranks(6, {1, 4, 4}) == std::vector{1, 3, 2});
  CHECK_THROWS_WITH(deal_ranks(6, {1, 4}), Catch::Contains("for only 5"));
  CHECK(to_text(place_ranks(parse_hosts("a, b"), {{"0", "1"}, {"2"}})) ==
        "rank 0=a slot=0\nrank 1=b slot=2\nrank 2=a slot=1\n");
}

TEST_CASE("a rank file is read as people write it", "[launch]") {
  const Scratch scratch;
  const Path file = scratch.write("f",
                                  "\xef\xbb\xbf# two hosts\r\n\r\n rank 1 = b\tslots=S1:C0-3 # "
                                  "why\r\nrank 0=a slot=0:0, 2\r\nRank 2=a slot=*");
  CHECK(to_text(read_rank_file(file)) ==
        "rank 0=a slot=0:0;0:2\nrank 1=b slot=1:0-3\nrank 2=a slot=S*\n");
  CHECK(hosts_of(read_rank_file(file))[1].where == file.string() + ":3");
}

TEST_CASE("a slot is spelled so that Open MPI 4 and 5 bind to the cores that it means",
          "[launch]") {
  const Scratch scratch;
  const auto spelled = [&](const std::string& slot, const Machine& machine) {
    return slot_on(read_rank_file(scratch.write("f", "rank 0=a slot=" + slot)).front(), machine);
  };
  for (const char* all : {"S*", "*", "*:*"}) CHECK(spelled(all, kMachine) == "S*");
  CHECK(spelled("S1", kMachine) == "S1");
  for (const char* both : {"S0,S1", "S0,1"}) CHECK(spelled(both, kMachine) == "S0;S1");
  CHECK(spelled("0-1:*", kMachine) == "S0-1");
  CHECK(spelled("*:2-3", kMachine) == "0:2-3;1:2-3");
  CHECK(spelled("6-9", kMachine) == "6-9");
  const Machine granted{{1, 4}, {}};
  CHECK(spelled("1:0-1", granted) == "1-2");
  CHECK(slots_for(granted, 5, {}) == Slots{"0:0", "1", "2", "3", "4"});
}

TEST_CASE("a rank file's bad line is named", "[launch]") {
  const auto [line, message] = GENERATE(table<std::string, std::string>({
      {"rank 1=a", "a line must have the form"},
      {"rank one=a slot=0", "\"one\" is not a rank"},
      {"rank 0=a slot=1", "rank 0 already has a line"},
      {"rank 2=a slot=1", "there is a rank 2, but no rank 1"},
      {"rank 1=-oX slot=1", "\"-oX\" is not a host name"},
      {"rank 1=a slot=0:3-1", "\"0:3-1\" is not a slot"},
      {"rank 1=a slot=0 1", "\"0 1\" is not a slot"},
      {"rank 1=a slot=2:0", "there is no socket 2: a has 2 sockets"},
      {"rank 1=a slot=*:4-8", "there is no core 8: socket 0 of a has 8 cores"},
      {"rank 1=a slot=3,16", "there is no core 16: a has 16 cores"},
  }));
  const Scratch scratch;
  const Path file = scratch.write("f", "rank 0=a slot=1:7\n\n" + line + "\n");
  const auto check = [&] {
    for (const Placement& placement : read_rank_file(file)) slot_on(placement, kMachine);
  };
  CHECK_THROWS_WITH(check(), Catch::StartsWith(file.string() + ":3: " + message));
}

TEST_CASE("a host file counts slots in each of the usual ways", "[launch]") {
  const Scratch scratch;
  const auto slots_in = [&](const std::string& text) {
    std::vector<int> slots;
    for (const Host& host : read_hostfile(scratch.write("f", text)))
      slots.push_back(host.slots.value_or(0));
    return slots;
  };
  CHECK(slots_in("a slots=4 max_slots=8\nb:2 # two\n\nc\n") == std::vector{4, 2, 0});
  CHECK(slots_in("a\nb\na\na\n") == std::vector{3, 1});
  CHECK_THROWS_WITH(slots_in("a\nb slots=0"),
                    Catch::Contains("f:2: \"0\" is not a number of slots"));
  CHECK_THROWS_WITH(slots_in("a b"), Catch::Contains("f:1: unexpected \"b\""));
  CHECK_THROWS_WITH(slots_in("# none"), Catch::Contains("it names no host"));
}

}  // namespace
}  // namespace learner::distributed::launch
