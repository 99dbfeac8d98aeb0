#include "plan/program.hpp"

#include <algorithm>

namespace learner {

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

}  // namespace learner
