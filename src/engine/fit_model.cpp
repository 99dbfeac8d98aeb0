#include "engine/fit_model.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "caffe/layers/net_graph.hpp"
#include "compiler/plan/traffic.hpp"

namespace learner {
namespace {

std::vector<Shape> shapes_of(const ParameterTable& table) {
  std::vector<Shape> shapes(table.parameters.size());
  std::ranges::transform(table.parameters, shapes.begin(), &Parameter::shape);
  return shapes;
}

// A batch with few divisors may offer only slices that are this much smaller than the next larger
// ones. Recomputing those is then tried first, because tiny slices leave a device idle.
constexpr int kMostRefinement = 4;

class ModelFitter {
 public:
  ModelFitter(Model& model, std::deque<BatchSplitter>& splitters, Target target,
              const CompileOptions& options)
      : model_(model),
        splitters_(splitters),
        target_(std::move(target)),
        options_(options),
        forms_(splitters.size()) {}

  void run() {
    const Index limit = budget_.device_bytes();
    const auto aim = static_cast<Index>(budget_.options.share * static_cast<double>(limit));
    compile_unfitted(aim);
    if (target_.lean_scratch_bytes && !fit_from(0)) {
      target_.scratch_bytes = target_.lean_scratch_bytes;
      std::ranges::fill(forms_, Params{});
      compile_unfitted(aim);
    }
    std::vector<double> unfitted_seconds;
    unfitted_seconds.reserve(forms_.size());
    for (const CompiledNet& compiled : model_.nets)
      unfitted_seconds.push_back(typical_seconds(compiled.program, target_.speeds));
    model_.unfitted_bytes = model_.memory_use().device_bytes();

    model_.fits = (aim < limit && fit_into(aim)) || fit_into(limit);
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      CompiledNet& compiled = model_.nets[i];
      compiled.memory_fit = {
          typical_seconds(compiled.program, target_.speeds) / unfitted_seconds[i],
          splitters_[i].obstacle()};
    }
  }

 private:
  struct Params {
    int micro_batches = 0;
    bool is_checkpointed = false;
  };

  bool trains() const { return options_.training.has_value(); }
  std::size_t first_forward_net() const { return trains() ? 1 : 0; }

  void shape(std::size_t index, int micro_batches, std::optional<ArenaRoom> room = {}) {
    Params& form = forms_[index];
    if (form.micro_batches == micro_batches && !form.is_checkpointed && !room) return;
    CompiledNet& compiled = model_.nets[index];
    if (form.micro_batches != 0 && form.micro_batches != micro_batches)
      compiled.net = splitters_[index].net(micro_batches);
    form = {micro_batches, room.has_value()};
    const CompileOptions options{index == 0 ? options_.training : std::nullopt, options_.left_out,
                                 micro_batches, room};
    compiled.program = with_context(compiled.net.origin.where(), [&] {
      return compile(compiled.net.graph, model_.table, model_.layout, target_, options);
    });
  }

  void compile_unfitted(Index limit) {
    limit_ = limit;
    for (std::size_t i = 0; i < forms_.size(); ++i) shape(i, splitters_[i].fewest());
  }

  // Whether the arenas of the nets from `first` on have room.
  bool fit_from(std::size_t first) const {
    Index arena = 0;
    for (std::size_t i = first; i < forms_.size(); ++i)
      arena = std::max(arena, static_cast<Index>(model_.nets[i].program.arena_bytes()));
    return budget_.least_of_ranks(model_.room_within(limit_).arena_bytes - arena) >= 0;
  }

  // Gives a net the fewest slices with which the nets from `first` on fit, or else the most, and
  // says which of its counts that is.
  std::size_t slice(std::size_t index, std::size_t first) {
    const std::vector<int>& counts = splitters_[index].counts();
    const auto chosen =
        std::partition_point(counts.begin(), counts.end() - 1, [&](int micro_batches) {
          shape(index, micro_batches);
          return !fit_from(first);
        });
    shape(index, *chosen);
    return chosen - counts.begin();
  }

  void shrink_forward_nets() {
    for (std::size_t i = first_forward_net(); i < forms_.size(); ++i)
      shape(i, splitters_[i].counts().back());
  }

  void split_forward_nets(std::size_t first) {
    shrink_forward_nets();
    for (std::size_t i = first_forward_net(); i < forms_.size(); ++i) slice(i, first);
  }

  // Squeezing takes all the room that there is, so the test nets choose before it.
  bool train_in(int micro_batches) {
    shape(0, micro_batches);
    split_forward_nets(0);
    if (fit_from(0)) return true;
    if (!budget_.options.checkpoints) return false;
    split_forward_nets(1);
    shape(0, micro_batches, model_.room_within(limit_));
    if (fit_from(0)) return true;
    const std::size_t buffers = model_.memory_use().buffers;
    shrink_forward_nets();
    if (budget_.least_of_ranks(model_.memory_use().buffers == buffers ? 1 : 0) == 1) return false;
    shape(0, micro_batches, model_.room_within(limit_));
    return fit_from(0);
  }

  bool fit_into(Index limit) {
    compile_unfitted(limit);
    const int earlier = trains() ? budget_.earlier_micro_batches.value_or(0) : 0;
    if (earlier <= forms_[0].micro_batches && fit_from(0)) return true;
    if (!trains()) {
      split_forward_nets(0);
      return fit_from(0);
    }

    const std::vector<int>& counts = splitters_[0].counts();
    if (std::ranges::count(counts, earlier) > 0 && train_in(earlier)) return true;
    shrink_forward_nets();
    const std::size_t chosen = slice(0, 0);
    const bool is_too_fine = chosen > 0 && counts[chosen] > kMostRefinement * counts[chosen - 1];
    if ((is_too_fine && train_in(counts[chosen - 1])) || train_in(counts[chosen])) return true;
    if (chosen == 0) return false;

    // Slices need room for a gradient before they add it, which may be more than they save.
    const auto split_bytes = static_cast<Index>(model_.memory_use().device_bytes());
    if (train_in(counts.front())) return true;
    const Index gain = split_bytes - static_cast<Index>(model_.memory_use().device_bytes());
    return budget_.least_of_ranks(gain) < 0 && train_in(counts[chosen]);
  }

  Model& model_;
  const Budget& budget_ = model_.budget;
  std::deque<BatchSplitter>& splitters_;
  Target target_;
  const CompileOptions& options_;
  std::vector<Params> forms_;
  Index limit_ = 0;
};

}  // namespace

BatchSplitter::BatchSplitter(NetSpec spec, OpenSource open_source, ParameterTable& table,
                             const NetGraph* owner, bool may_split)
    : spec_(std::move(spec)),
      open_source_(std::move(open_source)),
      earlier_parameters_(table),
      owner_(owner),
      may_split_(may_split) {
  try {
    coarsest_ = build(batch_, table);
    parameter_shapes_ = shapes_of(table);
  } catch (const BlobTooLarge&) {
    if (!split_for_blob_limit(table)) throw;
  }
}

bool BatchSplitter::split_for_blob_limit(ParameterTable& table) {
  if (!may_split_ || batch_ > kMostSplitBatch) return false;
  for (const int micro_batches : divisors()) {
    try {
      coarsest_ = build(batch_ / micro_batches, table);
    } catch (const BlobTooLarge&) {
      continue;
    }
    parameter_shapes_ = shapes_of(table);
    fewest_ = micro_batches;
    if (micro_batches == divisors().back()) return !find_obstacle(2 * batch_ / micro_batches);
    return counts().size() > 1;
  }
  return false;
}

NetGraph BatchSplitter::build(Index batch, ParameterTable& table) {
  NetSpec spec = spec_;
  if (batch != batch_) set_batch_size(spec, static_cast<int>(batch));
  table = earlier_parameters_;
  std::size_t next = 0;
  const auto describe = [&](const LayerSpec& layer) {
    if (next == sources_.size()) sources_.push_back(open_source_(layer));
    return sources_[next++]->format();
  };
  return build_net(spec, describe, table, owner_);
}

std::vector<int> BatchSplitter::divisors() const {
  Index common = batch_;
  for (const LayerSpec& layer : spec_.layers) {
    if (const std::optional<DataSpec> data = data_spec(layer.param))
      common = std::gcd(common, data->batch);
  }
  std::vector<int> found;
  for (int divisor = 1; divisor <= common; ++divisor) {
    if (common % divisor == 0) found.push_back(divisor);
  }
  return found;
}

// The finest slices show whatever keeps a net from being sliced at all.
const std::vector<int>& BatchSplitter::counts() {
  if (!counts_.empty()) return counts_;
  counts_ = {fewest_};
  if (!may_split_) return counts_;
  if (batch_ > kMostSplitBatch) {
    obstacle_ = fmt::format("it is above the limit of {} samples", kMostSplitBatch);
    return counts_;
  }
  std::vector<int> finer = divisors();
  std::erase_if(finer, [&](int micro_batches) { return micro_batches <= fewest_; });
  if (!finer.empty()) obstacle_ = find_obstacle(batch_ / finer.back()).value_or("");
  if (obstacle_.empty()) counts_.insert(counts_.end(), finer.begin(), finer.end());
  return counts_;
}

std::optional<std::string> BatchSplitter::find_obstacle(Index batch) {
  try {
    ParameterTable table;
    const NetGraph other = build(batch, table);
    if (shapes_of(table) != parameter_shapes_) return "the shapes of its weights depend on it";
    for (std::size_t i = 0; i < other.tops.size(); ++i)
      has_samples_.push_back(other.tops[i].shape != coarsest_.tops[i].shape);
    return batch < coarsest_.graph.batch ? find_coupling(coarsest_, other)
                                         : find_coupling(other, coarsest_);
  } catch (const Error& error) {
    return fmt::format("the net needs all of it ({})", error.what());
  }
}

NetGraph BatchSplitter::net(int micro_batches) {
  if (micro_batches == 1) return coarsest_;
  ParameterTable table;
  NetGraph net = build(batch_ / micro_batches, table);
  for (std::size_t i = 0; i < net.tops.size(); ++i) {
    if (has_samples_[i]) net.tops[i].shape[0] *= micro_batches;
  }
  return net;
}

void fit_model(Model& model, std::deque<BatchSplitter>& splitters, const Target& target,
               const CompileOptions& options) {
  ModelFitter(model, splitters, target, options).run();
}

}  // namespace learner
