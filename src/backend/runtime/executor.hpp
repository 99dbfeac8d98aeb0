#pragma once

#include <array>
#include <optional>

#include "backend/runtime/prepared_plan.hpp"
#include "backend/runtime/state.hpp"
#include "backend/runtime/step_result.hpp"

namespace learner {

// Runs one program on a device. Its calls only queue work, apart from take_result, so the host
// stays ahead of the device. Several executors may share a State and an arena.
class Executor : Immovable {
 public:
  // How many uploads, and how many reports, can be under way.
  static constexpr std::size_t kInFlight = 2;

  // The device memory that an executor of `program` allocates.
  static std::size_t own_bytes(const Program& program);

  Executor(Device& device, const Program& program, State& state, std::byte* arena);
  ~Executor();

  // Makes `batch` the input of the next pass. It is pinned memory of program.input_bytes, and must
  // stay unchanged until kInFlight more calls have returned.
  void load(const std::byte* batch);

  // Queues pass `index` of a step, and after the last one the update, if the program has one.
  void enqueue(int index);
  // Queues the pass over slice `index` of a batch, and no update.
  void enqueue_without_update(int index) {
    index + 1 < program_.micro_batches ? earlier_pass_() : last_alone_();
  }
  // As `enqueue`, but it waits for each plan, and gives the spans of its steps.
  std::vector<PlanSpans> run_traced(int index);

  // Both wait for the work that is queued.
  std::vector<float> read_recurrent_state(const Graph::RecurrentState& recurrent_state);
  void write_recurrent_state(const Graph::RecurrentState& recurrent_state, const float* values);

  // Reports are taken in the order in which they were requested.
  void request_result();
  std::size_t pending_results() const { return results_requested_ - results_taken_; }
  StepResult take_result();

 private:
  struct InputSlot {
    Memory memory;
    std::unique_ptr<Event> uploaded, consumed;
  };
  struct ResultSlot {
    Memory memory;
    std::unique_ptr<Event> downloaded;
  };

  bool is_last(int pass) const { return pass + 1 == program_.passes; }
  void as_compute(const Kernel& work);
  void note_update();

  Device& device_;
  const Program& program_;
  State& state_;
  Memory exchange_, inputs_, constants_, derived_, host_;
  std::array<InputSlot, kInFlight> input_slots_;
  std::array<ResultSlot, kInFlight> result_slots_;
  std::optional<PreparedPlan> setup_, accumulate_, last_, update_;
  Kernel earlier_pass_, last_alone_, last_and_update_;
  std::optional<std::uint64_t> derived_version_;  // Of the State.
  std::size_t loads_ = 0;
  std::size_t results_requested_ = 0;
  std::size_t results_taken_ = 0;
};

}  // namespace learner
