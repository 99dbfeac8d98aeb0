#include "base/resources.hpp"
#include "base/text.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

TEST_CASE("sizes are read as people write them", "[base]") {
  for (const char* text :
       {"16GiB", "16G", "16g", " 16 gib ", "16384MiB", "17179869184", "17179869184B"})
    CHECK(parse_bytes(text) == Index{16} << 30);
  CHECK(parse_bytes("1.5GB") == 1'500'000'000);
  CHECK(parse_bytes("2kB") == 2000);
  CHECK(parse_bytes("1024TiB") == Index{1} << 50);
  for (const char* text :
       {"", "GiB", "-1GiB", "16GiBs", "16 Gbit", "1,5GB", "1e400", "1025TiB", "16i"})
    CHECK_FALSE(parse_bytes(text));
}

TEST_CASE("free memory is within the limit of every control group above the process", "[base]") {
  const Scratch scratch;
  scratch.write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 10 kB\nMemAvailable:     500 kB\n");
  CHECK(free_host_bytes(scratch / "") == 500 * 1024);

  scratch.write("proc/self/cgroup", "0::/job/step\n");
  scratch.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  scratch.write("sys/fs/cgroup/job/memory.max", "100000\n");
  scratch.write("sys/fs/cgroup/job/memory.current", "90000\n");
  scratch.write("sys/fs/cgroup/job/memory.stat",
                "anon 40000\ninactive_file 30000\nactive_file 20000\n");
  CHECK(free_host_bytes(scratch / "") == 60000);

  scratch.write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/docker/a\n");
  scratch.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  scratch.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "7000\n");
  scratch.write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 500\n");
  CHECK(free_host_bytes(scratch / "") == 1500);
}

}  // namespace
}  // namespace learner::testing
