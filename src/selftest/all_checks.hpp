#pragma once

#include "selftest/check.hpp"

namespace learner::selftest {

struct Check {
  std::string name;
  std::function<Errors(World&, Device&)> run;
};

// The layers' cases, the rules of the update, and the arithmetic of the exchange. Between them they
// run every op.
std::vector<Check> all_checks(const ExchangeOptions& exchange = {});

struct Verdict {
  std::size_t cases = 0;
  std::vector<std::string> faults = {};  // Each names its case.
  double worst = 0;
};

// A case that cannot run does not keep the others from running, unless other ranks would be left
// waiting for it.
Verdict run_all_checks(World& world, Device& device, const ExchangeOptions& exchange = {});

}  // namespace learner::selftest
