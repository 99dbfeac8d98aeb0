#pragma once

#include <array>
#include <optional>

#include "runtime/prepared_plan.hpp"
#include "runtime/report.hpp"
#include "runtime/state.hpp"

namespace learner {

// Runs one program on a device. Its calls only queue work, apart from take_report, so the host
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
  void launch(int index);
  // Queues the pass over slice `index` of a batch, and no update.
  void launch_without_update(int index) {
    index + 1 < program_.slices ? earlier_pass_() : last_alone_();
  }
  // As `launch`, but it waits for each plan, and gives the spans of its steps.
  std::vector<PlanSpans> run_traced(int index);

  // Both wait for the work that is queued.
  std::vector<float> read_carried(const Graph::Carried& carried);
  void write_carried(const Graph::Carried& carried, const float* values);

  // Reports are taken in the order in which they were requested.
  void request_report();
  std::size_t pending_reports() const { return reports_requested_ - reports_taken_; }
  Report take_report();

 private:
  struct InputSlot {
    Memory memory;
    std::unique_ptr<Event> uploaded, consumed;
  };
  struct ReportSlot {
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
  std::array<ReportSlot, kInFlight> report_slots_;
  std::optional<PreparedPlan> setup_, accumulate_, last_, update_;
  Kernel earlier_pass_, last_alone_, last_and_update_;
  std::optional<std::uint64_t> derived_version_;  // Of the State.
  std::size_t loads_ = 0;
  std::size_t reports_requested_ = 0;
  std::size_t reports_taken_ = 0;
};

}  // namespace learner
