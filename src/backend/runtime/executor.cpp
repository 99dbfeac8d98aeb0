#include "backend/runtime/executor.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace learner::backend {

using compiler::Program;
using compiler::StreamId;

namespace {

// For a destructor. If that fails, the first failure is already on its way.
void wait_quietly(Device& device) {
  try {
    device.synchronize();
  } catch (const Error& error) {
    VLOG(1) << "while stopping: " << error.what();
  }
}

}  // namespace

LoadedProgram::LoadedProgram(Device& device, const Program& program)
    : device_(device),
      program_(program),
      constants_(device.allocate(program.constants.size(), MemoryKind::device)) {
  device.synchronize();  // A copy from ordinary memory blocks, with no deadline.
  device.copy(StreamId::compute, constants_.get(), program.constants.data(),
              program.constants.size());
  device.synchronize();
}

LoadedProgram::~LoadedProgram() { wait_quietly(device_); }

void LoadedProgram::prepare(RegionBases bases, bool autotunes, const HostHandler& on_host) {
  bases[static_cast<std::size_t>(compiler::Region::constants)] = constants_.get();
  if (bases == bases_ && (is_autotuned_ || !autotunes)) return;
  device_.synchronize();
  bases_.reset();
  setup_.emplace(device_, program_.setup, bases, autotunes);
  if (program_.accumulate)
    accumulate_.emplace(device_, *program_.accumulate, bases, autotunes, on_host);
  last_.emplace(device_, program_.last, bases, autotunes, on_host);
  if (program_.update) update_.emplace(device_, *program_.update, bases, autotunes);
  const bool stops = std::ranges::any_of(program_.last.steps, [](const compiler::Step& step) {
    return step.node.as<ops::HostCall>() != nullptr;
  });
  const auto capture_pass = [&](const Kernel& work) {
    const Kernel pass = [this, work] { as_compute(work); };
    return stops ? pass : device_.capture(pass);
  };
  earlier_pass_ = capture_pass([this] { accumulate_->enqueue(); });
  last_alone_ = capture_pass([this] { last_->enqueue(); });
  last_and_update_ = capture_pass([this] {
    last_->enqueue();
    if (update_) update_->enqueue();
  });
  bases_ = bases;
  is_autotuned_ = autotunes;
}

void LoadedProgram::as_compute(const Kernel& work) {
  device_.spend_time_on(TimeUse::compute);
  work();
  device_.spend_time_on(TimeUse::idle);
}

std::size_t Executor::own_bytes(const Program& program) {
  return program.exchange_bytes() + (1 + kInFlight) * program.input_bytes +
         program.constants.size() + program.derived_bytes;
}

Executor::Executor(Device& device, State& state, Buffer& arena, HostHandler on_host)
    : device_(device), state_(state), arena_(arena), on_host_(std::move(on_host)) {
  for (std::size_t i = 0; i < kInFlight; ++i) {
    input_slots_.push_back(
        {{device, MemoryKind::device}, device.make_event(), device.make_event()});
    result_slots_.push_back({{device, MemoryKind::pinned}, device.make_event()});
  }
}

Executor::~Executor() { wait_quietly(device_); }

void Executor::select(LoadedProgram& loaded, bool autotunes) {
  const Program& next = loaded.program_;
  arena_.reserve(next.arena_bytes());
  exchange_.extend(next.exchange_bytes());
  inputs_.reserve(next.input_bytes);
  derived_.extend(next.derived_bytes);
  host_.reserve(next.host_bytes);
  for (InputSlot& slot : input_slots_) slot.memory.reserve(next.input_bytes);
  for (ResultSlot& slot : result_slots_) {
    if (results_requested_ == results_taken_)
      slot.memory.reserve(next.result.end - next.result.begin);
  }
  // In the order of Region. The constants are the program's own.
  loaded.prepare(
      {arena_.get(), state_.memory(State::Part::weights), state_.memory(State::Part::history),
       exchange_.get(), inputs_.get(), nullptr, derived_.get(), host_.get()},
      autotunes, on_host_);
  if (&loaded != selected_) switch_to(loaded);
}

void Executor::switch_to(LoadedProgram& loaded) {
  const Program& next = loaded.program_;
  // Padding, flags and the gradients that no op writes stay zero for as long as the layout does.
  if (selected_ == nullptr || next.result != program().result)
    device_.clear(StreamId::compute, exchange_.get(), next.result.end);
  const bool moves_state =
      selected_ != nullptr && next.recurrent_state != program().recurrent_state;
  std::vector<std::vector<float>> streams;
  if (moves_state && next.recurrent_state.size() == program().recurrent_state.size())
    streams = read_recurrent_state();
  selected_ = &loaded;
  if (moves_state) write_recurrent_state(std::move(streams));
  derived_version_.reset();
}

// The upload overlaps the previous pass. The copy within the device is small beside it, and gives
// the plans one fixed address for their input.
void Executor::load(const std::byte* batch) {
  InputSlot& slot = input_slots_[loads_++ % kInFlight];
  device_.synchronize(*slot.uploaded);
  device_.wait(StreamId::upload, *slot.consumed);
  device_.copy(StreamId::upload, slot.memory.get(), batch, program().input_bytes);
  device_.record(StreamId::upload, *slot.uploaded);
  device_.wait(StreamId::compute, *slot.uploaded);
  device_.copy(StreamId::compute, inputs_.get(), slot.memory.get(), program().input_bytes);
  device_.record(StreamId::compute, *slot.consumed);
  if (std::exchange(derived_version_, state_.version()) != state_.version())
    selected_->setup_->enqueue();
}

void Executor::enqueue(int index) {
  if (!is_last(index)) return selected_->earlier_pass_();
  if (program().update) state_.prepare_change();
  selected_->last_and_update_();
  if (program().update) note_update();
}

void Executor::enqueue_without_update(int index) {
  index + 1 < program().micro_batches ? selected_->earlier_pass_() : selected_->last_alone_();
}

void Executor::enqueue_update() {
  state_.prepare_change();
  selected_->as_compute([&] { selected_->update_->enqueue(); });
  note_update();
}

std::vector<float> Executor::read_exchange(std::size_t offset, Index count) {
  std::vector<float> values(count);
  download(device_, values.data(), exchange_.get() + offset, count * sizeof(float));
  return values;
}

void Executor::write_exchange(std::size_t offset, std::span<const float> values) {
  upload(device_, exchange_.get() + offset, values.data(), values.size_bytes());
}

std::vector<PlanSpans> Executor::run_traced(int index) {
  std::vector<PlanSpans> spans;
  selected_->as_compute([&] {
    spans.push_back((is_last(index) ? selected_->last_ : selected_->accumulate_)->run_traced());
    if (!is_last(index) || !program().update) return;
    state_.prepare_change();
    spans.push_back(selected_->update_->run_traced());
    note_update();
  });
  return spans;
}

// The update keeps this program's own derived values current.
void Executor::note_update() {
  const bool were_current = derived_version_ == state_.version();
  state_.note_change();
  if (were_current) derived_version_ = state_.version();
}

std::vector<std::vector<float>> Executor::read_recurrent_state() {
  std::vector<std::vector<float>> parts;
  for (const auto& [offset, count] : program().recurrent_state)
    download(device_, parts.emplace_back(count).data(), derived_.get() + offset,
             count * sizeof(float));
  return parts;
}

void Executor::write_recurrent_state(std::vector<std::vector<float>> parts) {
  parts.resize(program().recurrent_state.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto& [offset, count] = program().recurrent_state[i];
    parts[i].resize(count);
    upload(device_, derived_.get() + offset, parts[i].data(), count * sizeof(float));
  }
}

void Executor::clear_faults() {
  const compiler::ResultLayout& layout = program().result;
  device_.clear(StreamId::compute, exchange_.get() + layout.begin, layout.end - layout.begin);
}

void Executor::clear_exchange() {
  device_.clear(StreamId::compute, exchange_.get(), program().result.end);
}

void Executor::request_result() {
  CHECK_LT(results_requested_ - results_taken_, kInFlight);
  ResultSlot& slot = result_slots_[results_requested_++ % kInFlight];
  const compiler::ResultLayout& layout = program().result;
  slot.memory.reserve(layout.end - layout.begin);
  device_.copy(StreamId::compute, slot.memory.get(), exchange_.get() + layout.begin,
               layout.end - layout.begin);
  device_.record(StreamId::compute, *slot.downloaded);
}

StepResult Executor::take_result(const Program& program) {
  CHECK_GT(results_requested_, results_taken_);
  const ResultSlot& slot = result_slots_[results_taken_++ % kInFlight];
  device_.synchronize(*slot.downloaded);
  return read_result(program, slot.memory.get());
}

}  // namespace learner::backend
