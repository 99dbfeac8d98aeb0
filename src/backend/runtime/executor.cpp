#include "backend/runtime/executor.hpp"

#include <glog/logging.h>

#include <utility>

#include "base/error.hpp"

namespace learner {

std::size_t Executor::own_bytes(const Program& program) {
  return program.exchange_bytes() + (1 + kInFlight) * program.input_bytes +
         program.constants.size() + program.derived_bytes;
}

Executor::Executor(Device& device, const Program& program, State& state, std::byte* arena)
    : device_(device),
      program_(program),
      state_(state),
      exchange_(device.allocate(program.exchange_bytes(), MemoryKind::device)),
      inputs_(device.allocate(program.input_bytes, MemoryKind::device)),
      constants_(device.allocate(program.constants.size(), MemoryKind::device)),
      derived_(device.allocate(program.derived_bytes, MemoryKind::device)),
      host_(device.allocate(program.host_bytes, MemoryKind::pinned)) {
  for (InputSlot& slot : input_slots_) {
    slot = {device.allocate(program.input_bytes, MemoryKind::device), device.make_event(),
            device.make_event()};
  }
  for (ResultSlot& slot : result_slots_) {
    slot = {device.allocate(program.result.end - program.result.begin, MemoryKind::pinned),
            device.make_event()};
  }
  // In the order of Region.
  const RegionBases bases{arena,
                          state.memory(State::Part::weights),
                          state.memory(State::Part::history),
                          exchange_.get(),
                          inputs_.get(),
                          constants_.get(),
                          derived_.get(),
                          host_.get()};
  setup_.emplace(device, program.setup, bases);
  if (program.accumulate) accumulate_.emplace(device, *program.accumulate, bases);
  last_.emplace(device, program.last, bases);
  if (program.update) update_.emplace(device, *program.update, bases);
  const auto capture_pass = [&](const Kernel& work) {
    return device.capture([this, work] { as_compute(work); });
  };
  earlier_pass_ = capture_pass([this] { accumulate_->enqueue(); });
  last_alone_ = capture_pass([this] { last_->enqueue(); });
  last_and_update_ = capture_pass([this] {
    last_->enqueue();
    if (update_) update_->enqueue();
  });

  // Padding, flags and the gradients that no op writes stay zero from here on.
  device.clear(StreamId::compute, exchange_.get(), program.result.end);
  device.clear(StreamId::compute, derived_.get(), program.derived_bytes);
  device.copy(StreamId::compute, constants_.get(), program.constants.data(),
              program.constants.size());
  device.synchronize();
}

Executor::~Executor() {
  try {
    device_.synchronize();
  } catch (const Error& error) {
    VLOG(1) << "while stopping: " << error.what();  // The first failure is already on its way.
  }
}

// The upload overlaps the previous pass. The copy within the device is small beside it, and gives
// the plans one fixed address for their input.
void Executor::load(const std::byte* batch) {
  InputSlot& slot = input_slots_[loads_++ % kInFlight];
  device_.synchronize(*slot.uploaded);
  device_.wait(StreamId::upload, *slot.consumed);
  device_.copy(StreamId::upload, slot.memory.get(), batch, program_.input_bytes);
  device_.record(StreamId::upload, *slot.uploaded);
  device_.wait(StreamId::compute, *slot.uploaded);
  device_.copy(StreamId::compute, inputs_.get(), slot.memory.get(), program_.input_bytes);
  device_.record(StreamId::compute, *slot.consumed);
  if (std::exchange(derived_version_, state_.version()) != state_.version()) setup_->enqueue();
}

void Executor::as_compute(const Kernel& work) {
  device_.spend_time_on(TimeUse::compute);
  work();
  device_.spend_time_on(TimeUse::idle);
}

void Executor::enqueue(int index) {
  if (!is_last(index)) return earlier_pass_();
  last_and_update_();
  if (update_) note_update();
}

std::vector<PlanSpans> Executor::run_traced(int index) {
  std::vector<PlanSpans> spans;
  as_compute([&] {
    spans.push_back((is_last(index) ? last_ : accumulate_)->run_traced());
    if (!is_last(index) || !update_) return;
    spans.push_back(update_->run_traced());
    note_update();
  });
  return spans;
}

// The update keeps this program's own derived values current.
void Executor::note_update() {
  state_.note_update();
  derived_version_ = state_.version();
}

std::vector<float> Executor::read_recurrent_state(const Graph::RecurrentState& recurrent_state) {
  std::vector<float> values(recurrent_state.count);
  device_.synchronize();  // A copy to ordinary memory blocks, with no deadline.
  device_.copy(StreamId::compute, values.data(), derived_.get() + recurrent_state.offset,
               values.size() * sizeof(float));
  device_.synchronize();
  return values;
}

void Executor::write_recurrent_state(const Graph::RecurrentState& recurrent_state,
                                     const float* values) {
  device_.copy(StreamId::compute, derived_.get() + recurrent_state.offset, values,
               recurrent_state.count * sizeof(float));
  device_.synchronize();
}

void Executor::request_result() {
  CHECK_LT(pending_results(), kInFlight);
  ResultSlot& slot = result_slots_[results_requested_++ % kInFlight];
  const ResultLayout& layout = program_.result;
  device_.copy(StreamId::compute, slot.memory.get(), exchange_.get() + layout.begin,
               layout.end - layout.begin);
  device_.record(StreamId::compute, *slot.downloaded);
}

StepResult Executor::take_result() {
  CHECK_GT(pending_results(), 0U);
  const ResultSlot& slot = result_slots_[results_taken_++ % kInFlight];
  device_.synchronize(*slot.downloaded);
  return read_result(program_, slot.memory.get());
}

}  // namespace learner
