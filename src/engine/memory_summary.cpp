#include "engine/memory_summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "compiler/plan/traffic.hpp"

namespace learner::engine {

using compiler::Node;
using compiler::Program;

namespace {

constexpr std::size_t kListedTensors = 5;

template <class Test>
Index count_steps(const Program& program, Test test) {
  return std::ranges::count_if(program.last.steps, test, &compiler::Step::node);
}

}  // namespace

std::string op_name(const Node& node) {
  return node.op->traits().name + (node.label.is_repeat ? " (recomputed)" : "");
}

std::string memory_text(const MemoryUse& use) {
  return fmt::format(
      "Device memory: {} (weights {}, optimizer state {}, arena {}, gradients and input {})",
      format_bytes(use.device_bytes()), format_bytes(use.weights), format_bytes(use.history),
      format_bytes(use.arena), format_bytes(use.buffers));
}

std::string not_split_text(const MemoryFitSummary& memory_fit) {
  return "The batch cannot be split into micro-batches, because " + memory_fit.obstacle;
}

double recomputed_share(const Program& program, const compiler::Target::Speeds& speeds) {
  double forward = 0;
  double repeated = 0;
  for (const compiler::Step& step : program.last.steps) {
    if (step.node.stream != compiler::StreamId::compute) continue;
    const double seconds = compiler::typical_seconds(program.last, step, speeds);
    if (!step.node.label.backward) forward += seconds;
    if (step.node.label.is_repeat) repeated += seconds;
  }
  return repeated / forward;
}

std::vector<std::string> memory_fit_lines(const Program& program, Index micro_batch_size,
                                          const MemoryFitSummary& memory_fit,
                                          const compiler::Target::Speeds& speeds) {
  const Index repeats = count_steps(program, [](const Node& node) { return node.label.is_repeat; });
  const Index offloads = count_steps(
      program, [](const Node& node) { return node.stream == compiler::StreamId::offload; });
  std::vector<std::string> lines;
  if (program.micro_batches == 1 && repeats + offloads == 0) return lines;

  if (!memory_fit.obstacle.empty()) lines.push_back(not_split_text(memory_fit));
  if (program.micro_batches > 1) {
    lines.push_back(fmt::format(
        "Gradient accumulation runs the batch of {} as {} micro-batches of {}",
        micro_batch_size * program.micro_batches, program.micro_batches, micro_batch_size));
    if (micro_batch_size == 1)
      lines.back() += "; a batch size with more divisors may allow larger and faster ones";
  }
  if (repeats > 0) {
    lines.push_back(fmt::format("Activation checkpointing recomputes {}, {:.0f}% of a forward pass",
                                counted(repeats, "op"), 100 * recomputed_share(program, speeds)));
  }
  if (offloads > 0) {
    lines.push_back(fmt::format("Offloading moves {} to {} of pinned host memory",
                                counted(offloads, "tensor"), format_bytes(program.host_bytes)));
  }
  lines.push_back(fmt::format("Expected cost: {:.2f} times the step time without memory fitting",
                              memory_fit.slowdown));
  return lines;
}

std::vector<std::string> largest_tensors(const Program& program) {
  struct Entry {
    const compiler::Tensor* tensor;
    const Node* writer;
  };
  const compiler::Plan& plan = program.last;
  std::vector<Entry> entries;
  std::set<compiler::TensorId> seen;
  for (const compiler::Step& step : plan.steps) {
    if (step.node.label.is_repeat || step.node.stream != compiler::StreamId::compute) continue;
    for (const compiler::TensorId output : step.node.outputs) {
      if (output != compiler::TensorId::none && plan[output].in_arena() &&
          seen.insert(plan.owner(output)).second)
        entries.push_back({&plan[plan.owner(output)], &step.node});
    }
  }
  std::ranges::stable_sort(entries, std::greater(),
                           [](const Entry& entry) { return entry.tensor->bytes(); });
  entries.resize(std::min(entries.size(), kListedTensors));

  std::vector<std::string> lines(entries.size());
  std::ranges::transform(entries, lines.begin(), [](const Entry& entry) {
    return fmt::format("{}, {}, from {} of layer \"{}\"", format_bytes(entry.tensor->bytes()),
                       to_string(entry.tensor->shape), entry.writer->op->traits().name,
                       entry.writer->label.layer);
  });
  return lines;
}

}  // namespace learner::engine
