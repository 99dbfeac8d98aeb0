#include "plan/state_layout.hpp"

namespace learner {

std::size_t padded_bytes(const Parameter& parameter) {
  return round_up(element_count(parameter.shape) * sizeof(float), kAlignment);
}

StateLayout::StateLayout(const ParameterTable& table, const Graph* training, int histories)
    : histories(histories), offsets(table.parameters.size()) {
  enum class Role { learned, running_sum, frozen };
  std::vector<Role> roles(offsets.size(), Role::frozen);
  if (training != nullptr) {
    for (const Graph::ParameterUse& use : training->parameters) {
      if (table.parameters[use.parameter].rate_multiplier != 0)
        roles[use.parameter] = Role::learned;
    }
    for (const Graph::RunningSum& sum : training->running_sums) {
      roles[sum.parameter] = Role::running_sum;
    }
  }
  const auto append = [&](Role role) {
    for (ParameterId id = offsets.size(); id-- > 0;) {
      if (roles[id] != role) continue;
      if (role == Role::learned) learned.push_back(id);
      offsets[id] = bytes;
      bytes += padded_bytes(table.parameters[id]);
    }
    return bytes;
  };
  learned_end = append(Role::learned);
  sums_end = append(Role::running_sum);
  append(Role::frozen);
}

}  // namespace learner
