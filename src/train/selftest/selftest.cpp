#include "train/selftest/selftest.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <glog/logging.h>

#include "backend/runtime/choice_cache.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "caffe/format/solver_spec.hpp"

namespace learner::train::selftest {

using backend::Device;
using distributed::World;

namespace {

// The file that holds this code, and all kernels.
Path library_file() {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(library_file), &found);
  return found.dli_fname;
}

}  // namespace

std::vector<Check> all_checks(const compiler::ExchangeOptions& exchange) {
  std::vector<Check> checks;
  for (const Case& tested : cases()) {
    checks.push_back({tested.name, [&tested, exchange](World& world, Device& device) {
                        return check_case(tested, world, device, exchange);
                      }});
  }

  using Kind = ops::TrustRule::Kind;
  const std::vector<std::pair<std::string, ops::TrustRule>> rules{
      {"LARS", {Kind::lars, 0.3F}},
      {"LARC", {Kind::larc, 0.3F}},
      {"LARC that clips", {Kind::larc, 0.3F, true}},
      {"LARC with turbo", {Kind::larc, 0.3F, false, true}}};
  for (const auto& named : rules) {
    checks.push_back({named.first, [rule = named.second](World& world, Device& device) {
                        return check_update(rule, {}, world, device);
                      }});
  }

  for (std::size_t i = 0; i < caffe::kSolverTypes.size(); ++i) {
    const ops::Descent descent{static_cast<ops::Descent::Method>(i), 0.01F, 0.7F};
    checks.push_back(
        {std::string(caffe::kSolverTypes.at(i)), [descent](World& world, Device& device) {
           return check_update({}, descent, world, device);
         }});
  }

  for (const bool rounds : {false, true}) {
    checks.push_back({fmt::format("collectives on 2x3x2{}", rounds ? " in bf16" : ""),
                      [rounds](World& /*world*/, Device& device) {
                        return check_collectives(compiler::Topology(compiler::Grid{{2, 3, 2}}),
                                                 1003, rounds, device);
                      }});
  }
  checks.push_back({"statistics of three ranks", [](World& /*world*/, Device& device) {
                      return check_shared_statistics(3, device);
                    }});
  return checks;
}

Outcome run_all_checks(World& world, Device& device, const compiler::ExchangeOptions& exchange) {
  Outcome outcome;
  for (const Check& tested : all_checks(exchange)) {
    ++outcome.cases;
    try {
      const Errors errors = tested.run(world, device);
      outcome.worst = std::max(outcome.worst, errors.worst());
      if (errors.worst() <= tolerance(device.target().precision)) continue;
      outcome.faults.push_back(fmt::format(
          "{}: relative error {:.2g} forward, {:.2g} in a gradient, {:.2g} in the update",
          tested.name, errors.forward, errors.gradient, errors.update));
    } catch (const Error& error) {
      if (world.size() > 1) throw;
      outcome.faults.push_back(fmt::format("{}: {}", tested.name, error.what()));
    }
  }
  return outcome;
}

void check_unfamiliar_gpu(const World& world, Device& device, const std::string& model) {
  const std::string key =
      fmt::format("selftest of build {:016x} on {}, {}", checksum(read_file(library_file())), model,
                  device.kernel_identity());
  // A failure is not cached, since it may be that of one GPU among many.
  backend::ChoiceCache(backend::ChoiceCache::usual_folder()).find(key, 1, [&] {
    LOG(INFO) << fmt::format("Running selftest, since this build has not yet run on {}",
                             device.description());
    World alone(World::Alone{}, world);
    const Outcome outcome = run_all_checks(alone, device);
    if (outcome.faults.empty()) return std::size_t{0};
    fail<MachineError>(
        "{} fails {} of the {} cases of `learner selftest`, starting with {}; try other NVIDIA "
        "libraries or another GPU, or give --check_gpu=false to run on it anyway",
        device.description(), outcome.faults.size(), outcome.cases, outcome.faults.front());
  });
}

}  // namespace learner::train::selftest
