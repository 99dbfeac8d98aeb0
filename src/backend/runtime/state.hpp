#pragma once

#include <algorithm>
#include <vector>

#include "backend/runtime/device.hpp"
#include "compiler/plan/program.hpp"

namespace learner::backend {

// All that outlives a step: the parameters and their history, in device memory. Both start at zero.
// The loss scale is here too. Values come and go in Caffe's order, after the work that is queued.
class State {
 public:
  // The average of a parameter that has none is its weights.
  enum class Part { weights, history, second_history, average };

  // The weights as they were at one moment. They are copied only if they change while it is held.
  class HeldWeights {
    friend class State;

    Memory copy_;
    std::uint64_t version_ = 0;
  };

  State(Device& device, const compiler::ParameterTable& table, const compiler::StateLayout& layout);

  const compiler::ParameterTable& table() const { return table_; }
  std::byte* memory(Part part) const {
    if (part == Part::weights) return weights_.get();
    if (part == Part::average) return history_.get() + layout_.average_offset();
    return history_.get() + (part == Part::history ? 0 : layout_.learned_end);
  }

  // A parameter that does not learn has a history of zeros, which cannot be changed.
  std::vector<float> read(Part part, compiler::ParameterId id) const;
  void write(Part part, compiler::ParameterId id, std::vector<float> values);
  // Gives the weights and their average the same values.
  void overwrite(compiler::ParameterId id, std::vector<float> values);

  // Gives a parameter its filler's values, which depend on nothing but the seed and its name.
  void fill(compiler::ParameterId id, std::uint64_t seed);

  // Both do nothing unless an average is kept. The first sets it to the weights.
  void restart_average();
  void swap_with_average();

  // Queues a copy of the weights, against which a StateCopy shows how they have changed since.
  void mark_weights();

  // larc_turbo's running means, by ParameterId. A list that is too short stands for zeros.
  void write_cosines(std::vector<float> cosines);

  ops::LossScale loss_scale() const;
  void write_loss_scale(const ops::LossScale& scale);

  // It changes whenever the weights do, so that what was derived from them can be made again.
  std::uint64_t version() const { return version_; }
  // The same for one parameter.
  std::uint64_t version_of(compiler::ParameterId id) const {
    return std::max(written_at_[id], changed_at_);
  }
  // Call these before and after queueing any other work that changes the weights.
  void prepare_change();
  void note_change() { changed_at_ = version_ = ++newest_version_; }

  std::shared_ptr<const HeldWeights> hold_weights();
  bool has_changed(const HeldWeights& held, compiler::ParameterId id) const {
    return version_of(id) > held.version_;
  }
  std::vector<float> read(const HeldWeights& held, compiler::ParameterId id) const;
  // Puts those weights in place while `action` runs, which must not change them.
  void with_weights(const HeldWeights& held, const std::function<void()>& action);

  // Of all the parameters.
  std::uint64_t checksum() const;

 private:
  friend class StateCopy;

  // From a parameter's place in host memory, into Caffe's order.
  std::vector<float> unpack(const std::byte* values, compiler::ParameterId id) const;
  std::vector<float> read_from(const std::byte* region, compiler::ParameterId id) const;
  void swap_weights(std::byte* other, std::size_t bytes);
  bool holds(Part part, compiler::ParameterId id) const {
    if (part == Part::average) return layout_.offsets[id] < layout_.average_bytes;
    return part == Part::weights ||
           (layout_.learns(id) && (part == Part::history || layout_.histories > 1));
  }

  Device& device_;
  const compiler::ParameterTable& table_;
  const compiler::StateLayout& layout_;
  Memory weights_;
  Memory history_;
  Memory marked_weights_;
  Memory swapped_piece_;
  std::uint64_t version_ = 0, newest_version_ = 0, changed_at_ = 0;
  std::vector<std::uint64_t> written_at_;  // By parameter.
  std::shared_ptr<HeldWeights> present_;
  std::vector<std::shared_ptr<HeldWeights>> earlier_;
};

// A State as it was at one moment, in host memory. Any thread may read it while the State goes on.
class StateCopy {
 public:
  explicit StateCopy(const State& state) : state_(state) {}

  // After the work that is queued.
  void take();

  // What the State's was.
  std::uint64_t checksum() const;
  // Of the weights and the history.
  bool is_finite() const;

  std::vector<float> read(State::Part part, compiler::ParameterId id) const;
  // What a parameter has lost since the weights were marked. Zeros if they never were.
  std::vector<float> decrease(compiler::ParameterId id) const;
  std::vector<float> cosines() const;

 private:
  const State& state_;
  Memory weights_, history_, marked_weights_;
};

}  // namespace learner::backend
