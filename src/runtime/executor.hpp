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

  Executor(Device& device, const Program& program, const State& state, std::byte* arena);
  ~Executor();

  // Makes `batch` the input of the next pass. It is pinned memory of program.input_bytes, and must
  // stay unchanged until kInFlight more calls have returned.
  void load(const std::byte* batch);

  // The plan for pass `index` of a step.
  PreparedPlan& pass(int index) { return index + 1 < program_.passes ? *accumulate_ : *last_; }
  PreparedPlan& update() { return update_.value(); }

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

  Device& device_;
  const Program& program_;
  Memory exchange_, inputs_, constants_;
  std::array<InputSlot, kInFlight> input_slots_;
  std::array<ReportSlot, kInFlight> report_slots_;
  std::optional<PreparedPlan> accumulate_, last_, update_;
  std::size_t loads_ = 0;
  std::size_t reports_requested_ = 0;
  std::size_t reports_taken_ = 0;
};

}  // namespace learner
