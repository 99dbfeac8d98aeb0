#include "runtime/state.hpp"

#include <glog/logging.h>

namespace learner {

State::State(Device& device, const ParameterTable& table, const StateLayout& layout)
    : device_(device),
      table_(table),
      layout_(layout),
      weights_(device.allocate(layout.bytes, MemoryKind::device)),
      history_(device.allocate(layout.learned_end, MemoryKind::device)) {
  device.clear(StreamId::compute, weights_.get(), layout.bytes);
  device.clear(StreamId::compute, history_.get(), layout.learned_end);
}

std::vector<float> State::read(Part part, ParameterId id) const {
  const Parameter& parameter = table_.parameters.at(id);
  std::vector<float> values(element_count(parameter.shape));
  if (!holds(part, id)) return values;
  // A copy to ordinary memory blocks, and only synchronize has a deadline.
  device_.synchronize();
  device_.copy(StreamId::compute, values.data(), memory(part) + layout_.offsets[id],
               values.size() * sizeof(float));
  device_.synchronize();
  return to_caffe_order(std::move(values), parameter.shape, parameter.layout);
}

void State::write(Part part, ParameterId id, std::vector<float> values) {
  const Parameter& parameter = table_.parameters.at(id);
  CHECK_EQ(std::ssize(values), element_count(parameter.shape));
  if (!holds(part, id)) return;
  values = to_stored_order(std::move(values), parameter.shape, parameter.layout);
  device_.copy(StreamId::compute, memory(part) + layout_.offsets[id], values.data(),
               values.size() * sizeof(float));
  device_.synchronize();
}

void State::fill(ParameterId id, std::uint64_t seed) {
  const Parameter& parameter = table_.parameters.at(id);
  write(Part::weights, id, parameter.fill(Random(seed).fork(stable_hash(parameter.name))));
}

}  // namespace learner
