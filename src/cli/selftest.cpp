#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/spread.hpp"
#include "selftest/all_checks.hpp"

namespace learner::cli {
namespace {

// Empty if the case passes. A case that cannot run does not keep the others from running, unless
// other ranks would be left waiting for it.
std::string find_fault(const selftest::Check& tested, World& world, Device& device, double& worst) {
  const double tolerance = selftest::tolerance(device.target().precision);
  try {
    const selftest::Errors errors = tested.run(world, device);
    worst = std::max(worst, errors.worst());
    if (errors.worst() <= tolerance) return "";
    return fmt::format("relative error {:.2g} forward, {:.2g} in a gradient, {:.2g} in the update",
                       errors.forward, errors.gradient, errors.update);
  } catch (const Error& error) {
    if (world.size() > 1) throw;
    return error.what();
  }
}

}  // namespace

void selftest_command(World& world) {
  const Spread spread = job_spread(world);
  const std::unique_ptr<Device> device = open_device(world, {}, Precision::fp32).device;
  const std::vector<selftest::Check> checks = selftest::all_checks(spread.options);
  std::size_t failed = 0;
  double worst = 0;
  for (const selftest::Check& tested : checks) {
    const std::string fault = find_fault(tested, world, *device, worst);
    if (fault.empty()) continue;
    ++failed;
    fmt::print("rank {}: {}: {}\n", world.rank(), tested.name, fault);
  }
  if (world.is_root()) {
    fmt::print("{}; the largest relative error is {:.2g}\n{} passed, {} failed\n",
               device->description(), worst, checks.size() - failed, failed);
  }
  if (failed > 0) fail("the device computes {} cases wrongly, or not at all", failed);
}

}  // namespace learner::cli
