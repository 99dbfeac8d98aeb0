#include "runtime/report.hpp"

#include <cstring>

#include "ops/update.hpp"

namespace learner {

Report read_report(const Program& program, const std::byte* bytes) {
  const ReportLayout& layout = program.report;
  const auto read = [&]<class T>(T value, std::size_t offset) {
    std::memcpy(&value, bytes + (offset - layout.begin), sizeof(T));
    return value;
  };
  const double ranks = program.spread.ranks();
  const Requests requests = read(Requests{}, layout.requests);

  Report report;
  report.loss = read(0.0F, layout.loss) / ranks / program.slices;
  report.stop_requested = requests.stop > 0;
  report.snapshot_requested = requests.snapshot > 0;
  report.some_check_failed = read(0.0F, layout.error_flag) > 0;
  report.updated = read(ops::UpdateGate{}, layout.gate).factor != 0;
  for (const ReportLayout::Output& output : layout.outputs) {
    std::vector<double> values(output.count);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = read(0.0F, output.offset + i * sizeof(float)) / ranks / program.slices;
    }
    report.outputs.push_back({output.name, output.loss_weight, std::move(values)});
  }
  for (const ReportLayout::Probe& probe : layout.probes) {
    const double terms = ranks * program.passes;
    report.probes.push_back({read(0.0F, probe.value) / terms});
    if (probe.has_gradient) report.probes.back().gradient = read(0.0F, probe.gradient) / terms;
  }
  for (const ReportLayout::Output& output : layout.recordings) {
    std::memcpy(report.recordings.emplace_back(output.count).data(),
                bytes + (output.offset - layout.begin), output.count * sizeof(float));
  }
  for (std::size_t check = 0; check < layout.faults.size() && !report.failed_check; ++check) {
    const Fault fault = read(Fault{}, layout.faults[check]);
    if (fault.is_set != 0) report.failed_check = {check, fault};
  }
  return report;
}

}  // namespace learner
