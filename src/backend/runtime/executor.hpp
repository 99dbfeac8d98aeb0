#pragma once

#include <array>
#include <memory>
#include <optional>

#include "backend/runtime/device.hpp"
#include "backend/runtime/prepared_plan.hpp"
#include "backend/runtime/state.hpp"
#include "backend/runtime/step_result.hpp"
#include "compiler/plan/program.hpp"

namespace learner::backend {

// A program with its constants on a device, and with the kernels that an Executor has prepared.
class LoadedProgram : Immovable {
 public:
  LoadedProgram(Device& device, const compiler::Program& program);
  ~LoadedProgram();

 private:
  friend class Executor;

  // Does nothing if the kernels already have these addresses.
  void prepare(RegionBases bases, bool autotunes, const HostHandler& on_host);
  void as_compute(const Kernel& work);

  Device& device_;
  const compiler::Program& program_;
  const Memory constants_;
  std::optional<RegionBases> bases_;
  bool is_autotuned_ = false;
  std::optional<PreparedPlan> setup_, accumulate_, last_, update_;
  Kernel earlier_pass_, last_alone_, last_and_update_;
};

// Runs the programs of one net on a device, one at a time. They share its memory, so a step can
// accumulate the gradients of passes with different shapes. Its calls only queue work, apart from
// take_result, so the host stays ahead of the device. Executors may share a State and an arena.
class Executor : Immovable {
 public:
  // How many uploads, and how many results, can be under way.
  static constexpr std::size_t kInFlight = 2;

  // The device memory that running `program` takes, beside the State and the arena.
  static std::size_t own_bytes(const compiler::Program& program);

  Executor(Device& device, State& state, Buffer& arena, HostHandler on_host = {});
  ~Executor();

  // Makes `loaded` the program that the calls below run. It must be called again after any other
  // executor has run, since that may have moved the arena. The streams of recurrent state that
  // both programs have go on.
  void select(LoadedProgram& loaded, bool autotunes);

  // Makes `batch` the input of the next pass. It is pinned memory of program.input_bytes, and must
  // stay unchanged until kInFlight more calls have returned.
  void load(const std::byte* batch);

  // Queues pass `index` of a step, and after the last one the update, if the program has one.
  void enqueue(int index);

  // Queues the pass over micro-batch `index` of a batch, and no update.
  void enqueue_without_update(int index);

  // These two are `enqueue` for the last pass of a step, with a gap before the update.
  void enqueue_last_pass() { selected_->last_alone_(); }
  void enqueue_update();

  // Floats of the exchange region, where the gradients are. Both wait for the work that is queued.
  std::vector<float> read_exchange(std::size_t offset, Index count);
  void write_exchange(std::size_t offset, std::span<const float> values);

  // As `enqueue`, but it waits for each plan, and gives the spans of its steps.
  std::vector<PlanSpans> run_traced(int index);

  // The values of each part of the recurrent state. Both wait for the work that is queued. A part
  // that is too short is filled up with zeros.
  std::vector<std::vector<float>> read_recurrent_state();
  void write_recurrent_state(std::vector<std::vector<float>> parts);

  // Lowers the flags that failed checks have raised.
  void clear_faults();
  // Also sets all gradients to zero.
  void clear_exchange();

  // Results are taken in the order in which they were requested, each with its own program.
  void request_result();
  StepResult take_result(const compiler::Program& program);

 private:
  struct InputSlot {
    Buffer memory;
    std::unique_ptr<Event> uploaded, consumed;
  };
  struct ResultSlot {
    Buffer memory;
    std::unique_ptr<Event> downloaded;
  };

  const compiler::Program& program() const { return selected_->program_; }
  bool is_last(int pass) const { return pass + 1 == program().passes; }
  void switch_to(LoadedProgram& loaded);
  void note_update();

  Device& device_;
  State& state_;
  Buffer& arena_;
  const HostHandler on_host_;
  Buffer exchange_{device_, MemoryKind::exchange}, inputs_{device_, MemoryKind::device};
  Buffer derived_{device_, MemoryKind::device}, host_{device_, MemoryKind::pinned};
  std::vector<InputSlot> input_slots_;
  std::vector<ResultSlot> result_slots_;
  LoadedProgram* selected_ = nullptr;
  std::optional<std::uint64_t> derived_version_;  // Of the State.
  std::size_t loads_ = 0;
  std::size_t results_requested_ = 0;
  std::size_t results_taken_ = 0;
};

}  // namespace learner::backend
