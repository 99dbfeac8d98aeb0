#include <glog/logging.h>

#include "base/checksum.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/spread.hpp"
#include "runtime/choice_cache.hpp"
#include "selftest/all_checks.hpp"

DEFINE_bool(check_gpu, true, "run selftest when this build first meets a kind of GPU (true)");

namespace learner::cli {

void check_unfamiliar_gpu(const World& world, Device& device, const std::string& model) {
  if (!FLAGS_check_gpu) return;
  const std::string key =
      fmt::format("selftest of build {:016x} on {}, {}", checksum(read_file("/proc/self/exe")),
                  model, device.kernel_identity());
  // A failure is not kept, since it may be that of one GPU among many.
  ChoiceCache(ChoiceCache::usual_folder()).find(key, 1, [&] {
    LOG(INFO) << fmt::format("Running selftest, since this build has not yet run on {}",
                             device.description());
    World alone(World::Alone{}, world);
    const selftest::Verdict verdict = selftest::run_all_checks(alone, device);
    if (verdict.faults.empty()) return std::size_t{0};
    fail<MachineError>(
        "{} fails {} of the {} cases of `learner selftest`, the first being {}; try other NVIDIA "
        "libraries or another GPU, or give --check_gpu=false to run on it all the same",
        device.description(), verdict.faults.size(), verdict.cases, verdict.faults.front());
  });
}

void selftest_command(World& world) {
  const Spread spread = job_spread(world);
  FLAGS_check_gpu = false;
  const std::unique_ptr<Device> device = open_device(world, {}, Precision::fp32).device;
  const auto [cases, faults, worst] = selftest::run_all_checks(world, *device, spread.options);
  for (const std::string& fault : faults) fmt::print("rank {}: {}\n", world.rank(), fault);
  if (world.is_root()) {
    fmt::print("{}; the largest relative error is {:.2g}\n{} passed, {} failed\n",
               device->description(), worst, cases - faults.size(), faults.size());
  }
  if (!faults.empty()) fail("the device computes {} cases wrongly, or not at all", faults.size());
}

}  // namespace learner::cli
