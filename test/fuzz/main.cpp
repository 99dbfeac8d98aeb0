// libFuzzer's entry points. `learner_fuzz --target=NAME CORPUS` first adds the seeds to CORPUS.

#include <glog/logging.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"
#include "fuzz/targets.hpp"

namespace {

const learner::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  FLAGS_minloglevel = google::GLOG_FATAL;
  for (const learner::fuzz::Target& target : learner::fuzz::targets()) {
    if (*count > 2 && (*words)[1] == "--target=" + target.name) chosen = &target;
  }
  CHECK(chosen != nullptr) << "give --target=NAME and then a folder or a file";
  const learner::Path corpus = (*words)[2];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : chosen->seeds())
    learner::write_output(corpus / fmt::format("seed-{}", number++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  try {
    chosen->read({bytes, bytes + size});
  } catch (const learner::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
