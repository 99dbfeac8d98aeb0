// Stands in for the CUDA device in a build without the toolkit.

#include "backend/cuda/cuda.hpp"
#include "base/error.hpp"

namespace learner::backend::cuda {
namespace {

constexpr const char* kReason = "this build of learner has no CUDA";

}  // namespace

VisibleGpus visible_gpus() { return {.gpus = {}, .why_none = kReason}; }

std::string library_versions() { return "none"; }

void set_default_environment() {}

std::unique_ptr<Device> make_device(distributed::World& /*world*/, int /*ordinal*/,
                                    const Settings& /*settings*/) {
  throw Error(kReason);
}

}  // namespace learner::backend::cuda
