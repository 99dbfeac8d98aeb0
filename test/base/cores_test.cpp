#include <cmath>

#include "base/resources.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner {
namespace {

TEST_CASE("ranks that share cores divide them", "[base]") {
  const CoreSet six(0b111111);
  const CoreSet other_two(0b11000000);
  CHECK(core_share(six, {six}, INFINITY) == 6);
  CHECK(core_share(six, {six, six, six}, INFINITY) == 2);
  CHECK(core_share(six, {six, other_two}, INFINITY) == 6);
  CHECK(core_share(other_two, std::vector(8, other_two), INFINITY) == 1);
  CHECK(core_share(six, {six, six}, 4) == 2);
}

TEST_CASE("the quota of cores is the least of any control group above the process", "[base]") {
  const testing::Scratch scratch;
  CHECK(std::isinf(core_quota(scratch / "")));

  scratch.write("proc/self/cgroup", "0::/job/step\n");
  scratch.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  CHECK(std::isinf(core_quota(scratch / "")));
  scratch.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  scratch.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  CHECK(core_quota(scratch / "") == 2.5);

  scratch.write("proc/self/cgroup", "6:cpuset:/other\n5:cpuacct,cpu:/docker/a:b\n");
  scratch.write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n");
  scratch.write("sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us", "-1\n");
  scratch.write("sys/fs/cgroup/cpu/docker/a:b/cpu.cfs_quota_us", "150000\n");
  for (const std::string group : {"other", "docker", "docker/a:b"})
    scratch.write("sys/fs/cgroup/cpu/" + group + "/cpu.cfs_period_us", "50000\n");
  CHECK(core_quota(scratch / "") == 3);
}

}  // namespace
}  // namespace learner
