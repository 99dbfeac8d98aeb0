#include "compiler/plan/program.hpp"

#include <algorithm>

namespace learner::compiler {

std::size_t padded_bytes(const Parameter& parameter) {
  return round_up(element_count(parameter.shape) * sizeof(float), kAlignment);
}

StateLayout::StateLayout(const ParameterTable& table, const Graph* training,
                         const ops::UpdateRule& rule)
    : histories(rule.descent.histories()), offsets(table.parameters.size()) {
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
  if (rule.averages) average_bytes = sums_end;
}

std::vector<const Plan*> Program::plans() const {
  std::vector<const Plan*> all;
  if (accumulate) all.push_back(&*accumulate);
  all.push_back(&last);
  if (update) all.push_back(&*update);
  return all;
}

std::size_t Program::arena_bytes() const {
  std::size_t bytes = setup.arena_bytes;
  for (const Plan* plan : plans()) bytes = std::max(bytes, plan->arena_bytes);
  return bytes;
}

std::size_t Program::exchange_bytes() const {
  std::size_t bytes = 0;
  for (const Plan* plan : plans()) bytes = std::max(bytes, plan->exchange_bytes);
  return bytes;
}

std::uint64_t Program::collective_signature() const {
  std::string text;
  for (const Exchange& exchange : exchanges) text += exchange.op + std::to_string(exchange.bytes);
  return stable_hash(text);
}

}  // namespace learner::compiler
