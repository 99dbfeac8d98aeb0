#include "train/selftest/selftest.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "caffe/format/solver_spec.hpp"

namespace learner::selftest {

std::vector<Check> all_checks(const ExchangeOptions& exchange) {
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

  for (std::size_t i = 0; i < kSolverTypes.size(); ++i) {
    const ops::Descent descent{static_cast<ops::Descent::Method>(i), 0.01F, 0.7F};
    checks.push_back({std::string(kSolverTypes.at(i)), [descent](World& world, Device& device) {
                        return check_update({}, descent, world, device);
                      }});
  }

  for (const bool rounds : {false, true}) {
    checks.push_back({fmt::format("collectives on 2x3x2{}", rounds ? " in bf16" : ""),
                      [rounds](World& /*world*/, Device& device) {
                        return check_collectives(Topology(Grid{{2, 3, 2}}), 1003, rounds, device);
                      }});
  }
  checks.push_back({"statistics of three ranks", [](World& /*world*/, Device& device) {
                      return check_shared_statistics(3, device);
                    }});
  return checks;
}

Outcome run_all_checks(World& world, Device& device, const ExchangeOptions& exchange) {
  Outcome verdict;
  for (const Check& tested : all_checks(exchange)) {
    ++verdict.cases;
    try {
      const Errors errors = tested.run(world, device);
      verdict.worst = std::max(verdict.worst, errors.worst());
      if (errors.worst() <= tolerance(device.target().precision)) continue;
      verdict.faults.push_back(fmt::format(
          "{}: relative error {:.2g} forward, {:.2g} in a gradient, {:.2g} in the update",
          tested.name, errors.forward, errors.gradient, errors.update));
    } catch (const Error& error) {
      if (world.size() > 1) throw;
      verdict.faults.push_back(fmt::format("{}: {}", tested.name, error.what()));
    }
  }
  return verdict;
}

}  // namespace learner::selftest
