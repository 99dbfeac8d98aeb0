#include "train/fit_model.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "plan/predict.hpp"

namespace learner {
namespace {

// A batch with few divisors may offer only slices that are this much smaller than the next larger
// ones. Recomputing those is then tried first, because tiny slices leave a device idle.
constexpr int kMostRefinement = 4;

class ModelFitter {
 public:
  ModelFitter(Model& model, std::deque<Slicer>& slicers, Target target,
              const CompileOptions& options)
      : model_(model),
        slicers_(slicers),
        target_(std::move(target)),
        options_(options),
        forms_(slicers.size()) {}

  void run() {
    const Index limit = budget_.device_bytes();
    const auto aim = static_cast<Index>(budget_.wish.share * static_cast<double>(limit));
    shape_unaided(aim);
    if (target_.lean_scratch_bytes && !fit_from(0)) {
      target_.scratch_bytes = target_.lean_scratch_bytes;
      std::ranges::fill(forms_, Form{});
      shape_unaided(aim);
    }
    std::vector<double> unaided_seconds;
    unaided_seconds.reserve(forms_.size());
    for (const CompiledNet& compiled : model_.nets)
      unaided_seconds.push_back(typical_seconds(compiled.program, target_.speeds));
    model_.unaided_bytes = model_.memory_use().device_bytes();

    model_.fits = (aim < limit && fit_into(aim)) || fit_into(limit);
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      CompiledNet& compiled = model_.nets[i];
      compiled.relief = {typical_seconds(compiled.program, target_.speeds) / unaided_seconds[i],
                         slicers_[i].obstacle()};
    }
  }

 private:
  struct Form {
    int slices = 0;
    bool is_squeezed = false;
  };

  bool trains() const { return options_.training.has_value(); }
  std::size_t first_forward_net() const { return trains() ? 1 : 0; }

  void shape(std::size_t index, int slices, std::optional<ArenaRoom> room = {}) {
    Form& form = forms_[index];
    if (form.slices == slices && !form.is_squeezed && !room) return;
    CompiledNet& compiled = model_.nets[index];
    if (form.slices != 0 && form.slices != slices) compiled.net = slicers_[index].net(slices);
    form = {slices, room.has_value()};
    const CompileOptions options{index == 0 ? options_.training : std::nullopt, options_.left_out,
                                 slices, room};
    compiled.program = with_context(compiled.net.origin.where(), [&] {
      return compile(compiled.net.graph, model_.table, model_.layout, target_, options);
    });
  }

  void shape_unaided(Index limit) {
    limit_ = limit;
    for (std::size_t i = 0; i < forms_.size(); ++i) shape(i, slicers_[i].fewest());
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
    const std::vector<int>& counts = slicers_[index].counts();
    const auto chosen = std::partition_point(counts.begin(), counts.end() - 1, [&](int slices) {
      shape(index, slices);
      return !fit_from(first);
    });
    shape(index, *chosen);
    return chosen - counts.begin();
  }

  void shrink_forward_nets() {
    for (std::size_t i = first_forward_net(); i < forms_.size(); ++i)
      shape(i, slicers_[i].counts().back());
  }

  void slice_forward_nets(std::size_t first) {
    shrink_forward_nets();
    for (std::size_t i = first_forward_net(); i < forms_.size(); ++i) slice(i, first);
  }

  // Squeezing takes all the room that there is, so the test nets choose before it.
  bool train_in(int slices) {
    shape(0, slices);
    slice_forward_nets(0);
    if (fit_from(0)) return true;
    if (!budget_.wish.recomputes) return false;
    slice_forward_nets(1);
    shape(0, slices, model_.room_within(limit_));
    if (fit_from(0)) return true;
    const std::size_t buffers = model_.memory_use().buffers;
    shrink_forward_nets();
    if (budget_.least_of_ranks(model_.memory_use().buffers == buffers ? 1 : 0) == 1) return false;
    shape(0, slices, model_.room_within(limit_));
    return fit_from(0);
  }

  bool fit_into(Index limit) {
    shape_unaided(limit);
    const int earlier = trains() ? budget_.earlier_slices.value_or(0) : 0;
    if (earlier <= forms_[0].slices && fit_from(0)) return true;
    if (!trains()) {
      slice_forward_nets(0);
      return fit_from(0);
    }

    const std::vector<int>& counts = slicers_[0].counts();
    if (std::ranges::count(counts, earlier) > 0 && train_in(earlier)) return true;
    shrink_forward_nets();
    const std::size_t chosen = slice(0, 0);
    const bool is_too_fine = chosen > 0 && counts[chosen] > kMostRefinement * counts[chosen - 1];
    if ((is_too_fine && train_in(counts[chosen - 1])) || train_in(counts[chosen])) return true;
    if (chosen == 0) return false;

    // Slices need room for a gradient before they add it, which may be more than they save.
    const auto sliced_bytes = static_cast<Index>(model_.memory_use().device_bytes());
    if (train_in(counts.front())) return true;
    const Index gain = sliced_bytes - static_cast<Index>(model_.memory_use().device_bytes());
    return budget_.least_of_ranks(gain) < 0 && train_in(counts[chosen]);
  }

  Model& model_;
  const Budget& budget_ = model_.budget;
  std::deque<Slicer>& slicers_;
  Target target_;
  const CompileOptions& options_;
  std::vector<Form> forms_;
  Index limit_ = 0;
};

}  // namespace

void fit_model(Model& model, std::deque<Slicer>& slicers, const Target& target,
               const CompileOptions& options) {
  ModelFitter(model, slicers, target, options).run();
}

}  // namespace learner
