#include "compiler/memory/timeline.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace learner::compiler {
namespace {

constexpr Dataflow::Id kNoValue = UINT32_MAX;

Index padded(std::size_t bytes) { return static_cast<Index>(round_up(bytes, kAlignment)); }

bool is_in_arena(const Graph& graph, TensorId id) {
  return id != TensorId::none && graph[id].in_arena();
}

// Gradients, gathered statistics and recurrent state change while a pass runs.
bool may_change(const Graph& graph, TensorId id) {
  if (id == TensorId::none) return false;
  const Address& address = graph[id].address;
  if (address.region != Region::derived) return address.region == Region::exchange;
  return std::ranges::count(graph.recurrent_state, address.offset, &Graph::RecurrentState::offset) >
         0;
}

// Batch statistics are small and are kept, so that no rank has to ask the others for them again.
bool is_repeatable(const Graph& graph, const Node& node) {
  const auto lasts = [&](TensorId id) { return id != TensorId::none && !graph[id].in_arena(); };
  const OpTraits traits = node.op->traits();
  return !traits.couples_samples && !traits.has_side_effects &&
         std::ranges::none_of(node.outputs, lasts) &&
         std::ranges::none_of(node.inputs, [&](TensorId id) { return may_change(graph, id); });
}

double typical_seconds(const Graph& graph, const Node& node, const Target::Speeds& speeds) {
  std::size_t bytes = 0;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *operands) bytes += id == TensorId::none ? 0 : graph[id].bytes();
  }
  return speeds.seconds_for(node.op->traits().flops, bytes);
}

std::vector<TensorId> replaceable_inputs(const Graph& graph, const Node& node) {
  const auto is_whole = [&](TensorId id) { return is_in_arena(graph, id) && !graph[id].within; };
  std::vector<TensorId> inputs;
  if (!is_whole(node.outputs[0])) return inputs;
  for (const std::size_t index : node.op->traits().overwrites) {
    const TensorId input = node.inputs[index];
    if (is_whole(input) && graph[input].bytes() == graph[node.outputs[0]].bytes())
      inputs.push_back(input);
  }
  return inputs;
}

constexpr Dataflow::Id kNever = UINT32_MAX;
// A link is often shared with another GPU, or older than the typical one.
constexpr double kCopyAllowance = 2;

}  // namespace

Dataflow::Dataflow(const Graph& graph, const Target& target)
    : value_of(graph.tensors.size(), kNoValue) {
  const std::vector<TensorId> owners = graph.owners();
  const auto values_among = [&](const std::vector<TensorId>& operands) {
    Ids found(&lists);
    found.reserve(operands.size());
    for (const TensorId id : operands) {
      if (!is_in_arena(graph, id)) continue;
      const TensorId owner = owners[slot(id)];
      if (value_of[slot(owner)] == kNoValue) {
        value_of[slot(owner)] = static_cast<Id>(values.size());
        values.push_back({owner, padded(graph[owner].bytes()), Ids(&lists)});
      }
      const Id value = value_of[slot(id)] = value_of[slot(owner)];
      if (std::ranges::count(found, value) == 0) found.push_back(value);
    }
    return found;
  };

  while (turn < graph.nodes.size() && !graph.nodes[turn].label.backward) ++turn;
  for (const Node& node : graph.nodes) {
    const auto position = static_cast<Id>(tasks.size());
    tasks.push_back({values_among(node.inputs), values_among(node.outputs),
                     values_among(replaceable_inputs(graph, node)),
                     padded(target.scratch_bytes(*node.op)),
                     typical_seconds(graph, node, target.speeds)});
    for (const Id read : tasks.back().reads) {
      if (position < turn) values[read].last_forward_use = position;
      values[read].is_read_backward = position >= turn;
    }
    for (const Id written : tasks.back().writes) {
      Value& value = values[written];
      value.writers.push_back(position);
      value.last_forward_use = position;
      value.is_repeatable = value.is_repeatable && is_repeatable(graph, node);
      value.seconds += tasks.back().seconds;
    }
  }
}

void Timeline::play(const std::vector<ActivationPolicy>& policies) {
  moments_.clear();
  offloads_.clear();
  is_restored_.assign(flow_.values.size(), 0);
  is_repeated_.assign(flow_.turn, 0);
  for (Id task = 0; task < flow_.tasks.size(); ++task) {
    if (task >= flow_.turn) {
      for (const Id read : flow_.tasks[task].reads) {
        if (policies[read] != ActivationPolicy::kept && !is_restored(read)) restore(read, policies);
      }
    }
    moments_.push_back({task, false});
  }
  count_bytes(policies);
}

// Depth first, and without recursion, because a chain may be as long as the net.
void Timeline::restore(Id needed, const std::vector<ActivationPolicy>& policies) {
  const auto is_missing = [&](Id value) {
    return policies[value] != ActivationPolicy::kept && !is_restored(value);
  };
  wanted_.assign(1, needed);
  while (!wanted_.empty()) {
    const Id id = wanted_.back();
    const Dataflow::Value& value = flow_.values[id];
    const auto writer =
        std::ranges::find_if(value.writers, [&](Id task) { return !is_repeated_[task]; });
    if (policies[id] == ActivationPolicy::offloaded || writer == value.writers.end()) {
      if (policies[id] == ActivationPolicy::offloaded)
        offloads_.push_back({id, value.last_forward_use + 1, static_cast<Id>(moments_.size())});
      is_restored_[id] = 1;
      wanted_.pop_back();
      continue;
    }
    const Dataflow::Ids& reads = flow_.tasks[*writer].reads;
    if (const auto missing = std::ranges::find_if(reads, is_missing); missing != reads.end()) {
      wanted_.push_back(*missing);
    } else {
      is_repeated_[*writer] = 1;
      moments_.push_back({*writer, true});
    }
  }
}

void Timeline::count_bytes(const std::vector<ActivationPolicy>& policies) {
  first_use_.assign(3 * flow_.values.size(), kNever);
  last_use_.assign(3 * flow_.values.size(), 0);
  const auto tensor_read = [&](Id value, Id moment) {
    return tensor_of(value, moment < flow_.turn ? ActivationPolicy::kept : policies[value]);
  };
  for (Id now = 0; now < moments_.size(); ++now) {
    const Dataflow::Task& task = flow_.tasks[moments_[now].task];
    for (const Id read : task.reads) last_use_[tensor_read(read, now)] = now;
    for (const Id written : task.writes) {
      const Id tensor = tensor_of(
          written, moments_[now].is_repeat ? ActivationPolicy::recomputed : ActivationPolicy::kept);
      first_use_[tensor] = std::min(first_use_[tensor], now);
      last_use_[tensor] = now;
    }
  }
  for (const Offload& transfer : offloads_)
    first_use_[tensor_of(transfer.value, ActivationPolicy::offloaded)] = transfer.returns;

  // First, the changes from one schedule slot to the next.
  live_bytes_.assign(moments_.size() + 1, 0);
  const auto occupy = [&](Id first, Id last, Index bytes) {
    live_bytes_[first] += bytes;
    live_bytes_[last + 1] -= bytes;
  };
  for (Id tensor = 0; tensor < first_use_.size(); ++tensor) {
    if (first_use_[tensor] != kNever)
      occupy(first_use_[tensor], last_use_[tensor], flow_.values[tensor / 3].bytes);
  }
  for (Id now = 0; now < moments_.size(); ++now) {
    const Dataflow::Task& task = flow_.tasks[moments_[now].task];
    const auto ends_here = [&](Id value) {
      const bool leaves =
          now < flow_.turn && policies[value] == ActivationPolicy::offloaded && is_restored(value);
      return last_use_[tensor_read(value, now)] == now && !leaves;
    };
    const bool is_in_place = std::ranges::any_of(task.replaceable, ends_here);
    occupy(now, now, task.scratch_bytes - (is_in_place ? flow_.values[task.writes[0]].bytes : 0));
  }
  live_bytes_.pop_back();
  std::partial_sum(live_bytes_.begin(), live_bytes_.end(), live_bytes_.begin());
}

// A stream starts a copy to the host as soon as the value is written, so the copy's place in the
// plan only says when its memory may be used again.
void Timeline::make_time_for_copies(Index level, double bytes_per_second) {
  std::vector<double> starts{0};  // The start of each slot, if nothing waits.
  for (const ScheduleSlot& moment : moments_)
    starts.push_back(starts.back() + flow_.tasks[moment.task].seconds);
  const auto seconds_of = [&](const Offload& transfer) {
    return kCopyAllowance * static_cast<double>(flow_.values[transfer.value].bytes) /
           bytes_per_second;
  };
  const auto takes_room = [&](const Offload& transfer, Id moment) {
    const Index bytes = live_bytes_[moment] + flow_.values[transfer.value].bytes;
    if (transfer.leaves == transfer.returns || bytes > level) return false;
    live_bytes_[moment] = bytes;
    return true;
  };

  double link_time = starts.back();
  for (std::size_t i = offloads_.size(); i-- > 0;) {
    Offload& transfer = offloads_[i];
    link_time = std::min(link_time, starts[transfer.returns]) - seconds_of(transfer);
    while (transfer.returns > flow_.turn && starts[transfer.returns] > link_time &&
           takes_room(transfer, transfer.returns - 1))
      --transfer.returns;
  }

  std::vector<Offload*> leaving(offloads_.size());
  std::ranges::transform(offloads_, leaving.begin(), [](Offload& transfer) { return &transfer; });
  std::ranges::stable_sort(leaving, {}, &Offload::leaves);
  link_time = 0;
  for (Offload* transfer : leaving) {
    const double written = starts[flow_.values[transfer->value].writers.back() + 1];
    link_time = std::max(link_time, written) + seconds_of(*transfer);
    while (starts[transfer->leaves] < link_time && takes_room(*transfer, transfer->leaves))
      ++transfer->leaves;
  }
}

Index Timeline::peak_bytes() const { return std::ranges::max(live_bytes_); }

Index Timeline::host_bytes() const {
  Index bytes = 0;
  for (const Offload& transfer : offloads_) bytes += flow_.values[transfer.value].bytes;
  return bytes;
}

// Recomputations count with the task that needs them, so that their number alone changes nothing.
double Timeline::excess_over(Index level) const {
  double sum = 0;
  Index most = 0;
  for (std::size_t now = 0; now < moments_.size(); ++now) {
    most = std::max(most, live_bytes_[now] - level);
    if (moments_[now].is_repeat) continue;
    const auto over = static_cast<double>(std::exchange(most, 0));
    sum += over * over;
  }
  return sum;
}

}  // namespace learner::compiler
