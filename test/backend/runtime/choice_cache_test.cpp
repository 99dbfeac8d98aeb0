#include <latch>
#include <thread>

#include "backend/runtime/choice_cache.hpp"
#include "base/outputs.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

std::vector<Path> files_in(const Path& folder) {
  return {std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator()};
}

TEST_CASE("a choice is made once, and lasts beyond its run", "[runtime]") {
  const Scratch scratch;
  const auto find = [&](const std::string& key, std::size_t count, std::size_t choice) {
    return ChoiceCache(scratch / "new/folder").find(key, count, [=] { return choice; });
  };
  CHECK(find("a", 5, 3) == 3);
  CHECK(find("a", 5, 1) == 3);
  CHECK(find("b", 5, 1) == 1);
  CHECK(find("a", 6, 2) == 2);
  CHECK(files_in(scratch / "new/folder").size() == 3);
}

TEST_CASE("jobs that time at once all take the first choice", "[runtime]") {
  constexpr std::size_t kJobs = 6;
  const Scratch scratch;
  std::latch all_are_timing(kJobs);
  std::vector<std::size_t> choices(kJobs);
  {
    std::vector<std::jthread> jobs;
    jobs.reserve(kJobs);
    for (std::size_t job = 0; job < kJobs; ++job) {
      jobs.emplace_back([&, job] {
        choices[job] = ChoiceCache(scratch / "cache").find("key", kJobs, [&] {
          all_are_timing.arrive_and_wait();
          return job;
        });
      });
    }
  }
  CHECK(choices == std::vector(kJobs, choices.front()));
  CHECK(files_in(scratch / "cache").size() == 1);
}

TEST_CASE("a damaged choice is made again, and replaced", "[runtime]") {
  const Scratch scratch;
  const auto find = [&](std::size_t choice) {
    return ChoiceCache(scratch / "cache").find("key", 20, [=] { return choice; });
  };
  find(12);
  const Path file = files_in(scratch / "cache").at(0);
  const std::string whole = read_file(file);
  const std::string key = whole.substr(0, whole.find('\n'));
  write_output(file,
               GENERATE_COPY(std::string(), whole.substr(0, whole.size() - 2), key + "\n20\n",
                             key + "\n-1\n", key + "\nx\n", std::string("other\n1\n")),
               Existing::renewed);
  CHECK(find(4) == 4);
  CHECK(find(5) == 4);
}

TEST_CASE("without a folder to write in, a choice lasts for the run", "[runtime]") {
  const Scratch scratch;
  ChoiceCache cache(GENERATE(true, false) ? std::optional(scratch.write("file", "") / "cache")
                                          : std::nullopt);
  CHECK(cache.find("key", 3, [] { return 2; }) == 2);
  CHECK(cache.find("key", 3, [] { return 1; }) == 2);
}

}  // namespace
}  // namespace learner::testing
