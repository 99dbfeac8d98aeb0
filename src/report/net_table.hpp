#pragma once

#include "layers/net.hpp"
#include "runs/records.hpp"

namespace learner {

// A shared blob counts for the first layer that has it.
std::vector<runs::LayerRow> layer_rows(const Net& net, const ParameterTable& table);

// At most 20 lines: of a long net, its two ends.
std::vector<std::string> short_net_table(const std::vector<runs::LayerRow>& rows);

}  // namespace learner
