#include "plan/plan.hpp"

namespace learner {

std::vector<Access> Plan::accesses(const Step& step) const {
  std::vector<Access> all;
  const auto add = [&](TensorId id, bool writes) {
    if (id == TensorId::none) return;
    id = owner(id);
    const Address& address = (*this)[id].address;
    all.push_back(
        {id, address.region, address.offset, address.offset + (*this)[id].bytes(), writes});
  };
  for (const TensorId input : step.node.inputs) add(input, false);
  for (const TensorId output : step.node.outputs) add(output, true);
  if (step.scratch_bytes > 0) {
    all.push_back({TensorId::none, Region::arena, step.scratch_offset,
                   step.scratch_offset + step.scratch_bytes, true});
  }
  return all;
}

std::size_t Plan::operand_bytes(const Step& step) const {
  std::size_t bytes = 0;
  for (const auto* operands : {&step.node.inputs, &step.node.outputs}) {
    for (const TensorId id : *operands) bytes += id == TensorId::none ? 0 : (*this)[id].bytes();
  }
  return bytes;
}

}  // namespace learner
