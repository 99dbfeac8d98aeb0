#pragma once

#include "comm/world.hpp"
#include "data/open_source.hpp"
#include "passes/spread.hpp"
#include "runtime/device.hpp"
#include "selftest/cases.hpp"
#include "selftest/errors.hpp"

namespace learner::selftest {

// Takes one training step of a case on a device, and compares it with the reference. On several
// ranks each computes the same, so the exchange must leave the result as it is.
Errors check_case(const Case& tested, World& world, Device& device,
                  const ExchangeOptions& exchange = {});

// A Parameter layer whose top has its name.
std::string parameter_layer(const std::string& name, const Shape& shape, bool learns);

// The case's layers after its inputs, which are parameters so that a step finds their gradients.
std::string net_text(const Case& tested);

// What a case's data layer reads.
std::shared_ptr<const Source> source_of(const LayerSpec& layer);

}  // namespace learner::selftest
