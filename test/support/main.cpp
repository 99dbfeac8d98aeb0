#define CATCH_CONFIG_RUNNER
#include <glog/logging.h>

#include <set>

#include "support/catch.hpp"

#include "backend/cpu/threads.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

constexpr int kSkippedStatus = 77;

World* running_world = nullptr;
std::set<std::string> skipped;

}  // namespace

World& world() { return *running_world; }

void note_skipped(const std::string& reason) {
  skipped.insert(fmt::format("\"{}\": {}", Catch::getResultCapture().getCurrentTestName(), reason));
}

}  // namespace learner::testing

int main(int argc, char** argv) {
  learner::backend::cuda::set_default_environment();
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = google::GLOG_WARNING;
  google::InitGoogleLogging(argv[0]);
  learner::distributed::World world(60);
  learner::testing::running_world = &world;
  learner::backend::cpu::use_threads(world.core_share());
  try {
    if (Catch::Session().run(argc, argv) != 0) world.end_job("a test failed", 1);
  } catch (const std::exception& error) {
    world.end_job(error.what(), 1);
  }
  for (const std::string& test : learner::testing::skipped) fmt::print("SKIPPED {}\n", test);
  return learner::testing::skipped.empty() ? 0 : learner::testing::kSkippedStatus;
}

#ifdef __SANITIZE_THREAD__
// glog calls tzset for each line, whose lock inside the C library ThreadSanitizer cannot see.
extern "C" const char* __tsan_default_suppressions() { return "race:CalcGmtOffset\n"; }
#endif
