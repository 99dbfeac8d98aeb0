#include "backend/runtime/state.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/files.hpp"

namespace learner::backend {

using compiler::ParameterId;
using compiler::StreamId;

namespace {

// `piece(offset, bytes)` gives some of the bytes.
template <class Piece>
std::uint64_t checksum_in_pieces(std::size_t bytes, Piece piece) {
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  std::uint64_t sum = 0;
  for (std::size_t done = 0; done < bytes; done += kPieceBytes)
    sum = checksum(piece(done, std::min(kPieceBytes, bytes - done)), sum);
  return sum;
}

}  // namespace

State::State(Device& device, const compiler::ParameterTable& table,
             const compiler::StateLayout& layout)
    : device_(device),
      table_(table),
      layout_(layout),
      weights_(device.allocate(layout.bytes, MemoryKind::device)),
      history_(device.allocate(layout.history_bytes(), MemoryKind::device)),
      written_at_(table.parameters.size()) {
  device.clear(StreamId::compute, weights_.get(), layout.bytes);
  device.clear(StreamId::compute, history_.get(), layout.history_bytes());
  write_loss_scale({});
}

std::vector<float> State::read(Part part, ParameterId id) const {
  if (part == Part::average && !holds(part, id)) part = Part::weights;
  if (holds(part, id)) return read_from(memory(part), id);
  return std::vector<float>(element_count(table_.parameters.at(id).shape));
}

std::vector<float> State::read(const HeldWeights& held, ParameterId id) const {
  return read_from((held.copy_ ? held.copy_ : weights_).get(), id);
}

std::vector<float> State::read_from(const std::byte* region, ParameterId id) const {
  const compiler::Parameter& parameter = table_.parameters.at(id);
  std::vector<float> values(element_count(parameter.shape));
  download(device_, values.data(), region + layout_.offsets[id], values.size() * sizeof(float));
  return compiler::to_caffe_order(std::move(values), parameter.shape, parameter.layout);
}

std::vector<float> State::unpack(const std::byte* values, ParameterId id) const {
  const compiler::Parameter& parameter = table_.parameters.at(id);
  const auto* first = reinterpret_cast<const float*>(values);
  return compiler::to_caffe_order({first, first + element_count(parameter.shape)}, parameter.shape,
                                  parameter.layout);
}

void State::restart_average() {
  if (layout_.average_bytes > 0)
    device_.copy(StreamId::compute, memory(Part::average), weights_.get(), layout_.average_bytes);
}

void State::swap_weights(std::byte* other, std::size_t bytes) {
  constexpr std::size_t kSwappedBytes = std::size_t{1} << 20;
  if (!swapped_piece_) swapped_piece_ = device_.allocate(kSwappedBytes, MemoryKind::device);
  for (std::size_t done = 0; done < bytes; done += kSwappedBytes) {
    const std::size_t piece = std::min(kSwappedBytes, bytes - done);
    device_.copy(StreamId::compute, swapped_piece_.get(), weights_.get() + done, piece);
    device_.copy(StreamId::compute, weights_.get() + done, other + done, piece);
    device_.copy(StreamId::compute, other + done, swapped_piece_.get(), piece);
  }
}

void State::swap_with_average() {
  if (layout_.average_bytes == 0) return;
  prepare_change();
  swap_weights(memory(Part::average), layout_.average_bytes);
  note_change();
}

std::shared_ptr<const State::HeldWeights> State::hold_weights() {
  if (!present_) present_ = std::make_shared<HeldWeights>();
  present_->version_ = version_;
  return present_;
}

void State::prepare_change() {
  if (present_.use_count() <= 1) return;
  // The memory of a copy that nobody holds any more is used again.
  std::erase_if(earlier_, [&](const std::shared_ptr<HeldWeights>& held) {
    if (held.use_count() == 1) present_->copy_ = std::move(held->copy_);
    return held.use_count() == 1;
  });
  if (!present_->copy_) present_->copy_ = device_.allocate(layout_.bytes, MemoryKind::device);
  device_.copy(StreamId::compute, present_->copy_.get(), weights_.get(), layout_.bytes);
  earlier_.push_back(std::move(present_));
}

void State::with_weights(const HeldWeights& held, const std::function<void()>& action) {
  if (!held.copy_) return action();
  std::uint64_t other_version = held.version_;
  const auto swap = [&] {
    swap_weights(held.copy_.get(), layout_.bytes);
    std::swap(version_, other_version);
  };
  swap();
  try {
    action();
  } catch (const std::exception&) {
    swap();
    throw;
  }
  swap();
}

void State::mark_weights() {
  if (!marked_weights_) marked_weights_ = device_.allocate(layout_.bytes, MemoryKind::device);
  device_.copy(StreamId::compute, marked_weights_.get(), weights_.get(), layout_.bytes);
}

void State::write(Part part, ParameterId id, std::vector<float> values) {
  const compiler::Parameter& parameter = table_.parameters.at(id);
  CHECK_EQ(std::ssize(values), element_count(parameter.shape));
  if (!holds(part, id)) return;
  if (part == Part::weights) {
    prepare_change();
    written_at_[id] = version_ = ++newest_version_;
  }
  values = compiler::to_stored_order(std::move(values), parameter.shape, parameter.layout);
  upload(device_, memory(part) + layout_.offsets[id], values.data(), values.size() * sizeof(float));
}

void State::overwrite(ParameterId id, std::vector<float> values) {
  if (holds(Part::average, id)) write(Part::average, id, values);
  write(Part::weights, id, std::move(values));
}

void State::write_cosines(std::vector<float> cosines) {
  cosines.resize(table_.parameters.size());
  std::vector<float> stored(layout_.learned.size());
  for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = cosines[layout_.learned[i]];
  upload(device_, history_.get() + layout_.cosines_offset(), stored.data(),
         stored.size() * sizeof(float));
}

ops::LossScale State::loss_scale() const {
  ops::LossScale scale;
  download(device_, &scale, history_.get() + layout_.loss_scale_offset(), sizeof(scale));
  return scale;
}

void State::write_loss_scale(const ops::LossScale& scale) {
  upload(device_, history_.get() + layout_.loss_scale_offset(), &scale, sizeof(scale));
}

std::uint64_t State::checksum() const {
  std::string piece;
  return checksum_in_pieces(layout_.bytes, [&](std::size_t offset, std::size_t bytes) {
    piece.resize(bytes);
    download(device_, piece.data(), weights_.get() + offset, bytes);
    return std::string_view(piece);
  });
}

void State::fill(ParameterId id, std::uint64_t seed) {
  const compiler::Parameter& parameter = table_.parameters.at(id);
  write(Part::weights, id, parameter.fill(Random(seed).fork(stable_hash(parameter.name))));
}

void StateCopy::take() {
  Device& device = state_.device_;
  const auto fetch = [&](Memory& to, const Memory& from, std::size_t bytes) {
    if (!from) return;
    if (!to) to = device.allocate(bytes, MemoryKind::pinned);
    device.copy(StreamId::compute, to.get(), from.get(), bytes);
  };
  fetch(weights_, state_.weights_, state_.layout_.bytes);
  fetch(history_, state_.history_, state_.layout_.history_bytes());
  fetch(marked_weights_, state_.marked_weights_, state_.layout_.bytes);
  device.synchronize();
}

std::uint64_t StateCopy::checksum() const {
  return checksum_in_pieces(state_.layout_.bytes, [&](std::size_t offset, std::size_t bytes) {
    return std::string_view(reinterpret_cast<const char*>(weights_.get()) + offset, bytes);
  });
}

bool StateCopy::is_finite() const {
  const auto all_finite = [](const Memory& memory, std::size_t bytes) {
    const std::span values(reinterpret_cast<const float*>(memory.get()), bytes / sizeof(float));
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  return all_finite(weights_, state_.layout_.bytes) &&
         all_finite(history_, state_.layout_.history_bytes());
}

std::vector<float> StateCopy::read(State::Part part, ParameterId id) const {
  if (part == State::Part::average && !state_.holds(part, id)) part = State::Part::weights;
  if (!state_.holds(part, id))
    return std::vector<float>(element_count(state_.table_.parameters.at(id).shape));
  const std::size_t offset = state_.layout_.offsets[id];
  if (part == State::Part::weights) return state_.unpack(weights_.get() + offset, id);
  return state_.unpack(history_.get() + (state_.memory(part) - state_.history_.get()) + offset, id);
}

std::vector<float> StateCopy::decrease(ParameterId id) const {
  const Memory& marked = marked_weights_ ? marked_weights_ : weights_;
  std::vector<float> values = state_.unpack(marked.get() + state_.layout_.offsets[id], id);
  std::ranges::transform(values, read(State::Part::weights, id), values.begin(), std::minus());
  return values;
}

std::vector<float> StateCopy::cosines() const {
  const compiler::StateLayout& layout = state_.layout_;
  const auto* stored = reinterpret_cast<const float*>(history_.get() + layout.cosines_offset());
  std::vector<float> cosines(state_.table_.parameters.size());
  for (std::size_t i = 0; i < layout.learned.size(); ++i) cosines[layout.learned[i]] = stored[i];
  return cosines;
}

}  // namespace learner::backend
