#include "runtime/state.hpp"

#include <glog/logging.h>

#include "base/checksum.hpp"

namespace learner {

State::State(Device& device, const ParameterTable& table, const StateLayout& layout)
    : device_(device),
      table_(table),
      layout_(layout),
      weights_(device.allocate(layout.bytes, MemoryKind::device)),
      history_(device.allocate(layout.history_bytes(), MemoryKind::device)) {
  device.clear(StreamId::compute, weights_.get(), layout.bytes);
  device.clear(StreamId::compute, history_.get(), layout.history_bytes());
}

void State::download(void* to, const std::byte* from, std::size_t bytes) const {
  // A copy to ordinary memory blocks, and only synchronize has a deadline.
  device_.synchronize();
  device_.copy(StreamId::compute, to, from, bytes);
  device_.synchronize();
}

std::vector<float> State::read(Part part, ParameterId id) const {
  const Parameter& parameter = table_.parameters.at(id);
  std::vector<float> values(element_count(parameter.shape));
  if (!holds(part, id)) return values;
  download(values.data(), memory(part) + layout_.offsets[id], values.size() * sizeof(float));
  return to_caffe_order(std::move(values), parameter.shape, parameter.layout);
}

void State::write(Part part, ParameterId id, std::vector<float> values) {
  const Parameter& parameter = table_.parameters.at(id);
  CHECK_EQ(std::ssize(values), element_count(parameter.shape));
  if (!holds(part, id)) return;
  ++version_;
  values = to_stored_order(std::move(values), parameter.shape, parameter.layout);
  device_.copy(StreamId::compute, memory(part) + layout_.offsets[id], values.data(),
               values.size() * sizeof(float));
  device_.synchronize();
}

std::vector<float> State::read_cosines() const {
  std::vector<float> stored(layout_.learned.size());
  download(stored.data(), history_.get() + layout_.cosines_offset(), stored.size() * sizeof(float));
  std::vector<float> cosines(table_.parameters.size());
  for (std::size_t i = 0; i < stored.size(); ++i) cosines[layout_.learned[i]] = stored[i];
  return cosines;
}

void State::write_cosines(std::vector<float> cosines) {
  cosines.resize(table_.parameters.size());
  std::vector<float> stored(layout_.learned.size());
  for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = cosines[layout_.learned[i]];
  device_.copy(StreamId::compute, history_.get() + layout_.cosines_offset(), stored.data(),
               stored.size() * sizeof(float));
  device_.synchronize();
}

std::uint64_t State::checksum() const {
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  std::string piece;
  std::uint64_t sum = 0;
  for (std::size_t done = 0; done < layout_.bytes; done += piece.size()) {
    piece.resize(std::min(kPieceBytes, layout_.bytes - done));
    download(piece.data(), weights_.get() + done, piece.size());
    sum = learner::checksum(piece, sum);
  }
  return sum;
}

void State::fill(ParameterId id, std::uint64_t seed) {
  const Parameter& parameter = table_.parameters.at(id);
  write(Part::weights, id, parameter.fill(Random(seed).fork(stable_hash(parameter.name))));
}

}  // namespace learner
