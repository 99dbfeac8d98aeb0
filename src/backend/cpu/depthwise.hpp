#pragma once

#include <vector>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/matmul.hpp"

namespace learner::backend::cpu {

// One line of pixels of a depthwise convolution's result, y. Its taps come in runs that read
// neighbouring pixels of one line of the source.
struct DepthwiseLine {
  static constexpr int kPixelsInStrip = 7;

  struct Form {
    bool operator==(const Form&) const = default;
    int taps, stride;  // In a run, and in steps of the source.
  };
  // Single taps serve any window, since their source_step can hold the stride.
  static constexpr Form kForms[] = {{1, 1}, {2, 1}, {3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}};
  static constexpr int kMostTapsOfGroups = 3;

  struct Run {
    const void* values;
    Index column, weights;  // Of its first tap, for the first pixel.
    // The kernel's notes for a strip: where its sources start, and which of them are not padding.
    const void* strip = nullptr;
    std::uint32_t existing = 0;
  };

  Form form;
  Run *runs, *end_of_runs;
  Index source_width, source_step;
  bool source_is_bf16;
  float* w;  // It has whole vectors.
  Index weight_step;
  void* y;
  Index y_step;
  bool y_is_bf16;
  Index pixels, channels;
  // Channel c of the source adds to channel c ^ p of y for each partner p in a group, with weights
  // that are `partner_step` apart. Lanes then change places only once, after all the taps.
  Index group, partner_step;
  bool sums_filters;  // If so, it adds the products of the source with y to w.
  Epilogue epilogue;
  Lookahead& ahead;
};

using RunDepthwiseLine = void (*)(const DepthwiseLine&);

bool add_depthwise_kernel(InstructionSet instructions, RunDepthwiseLine run);

// A 2-D convolution with one filter for each channel, or whose groups are square and divide a
// vector, in any direction and type.
class DepthwiseConvolution {
 public:
  static bool can_run(const ops::Convolution::Params& params,
                      InstructionSet instructions = best_instruction_set());

  DepthwiseConvolution(ops::Convolution::Params params, int threads,
                       InstructionSet instructions = best_instruction_set());

  Index packed_floats() const { return aligned_floats(group_ * taps_ * step_); }
  void pack(const float* w, float* packed) const;

  static bool takes_feed() { return true; }
  Index scratch_floats() const { return sums_filters() ? own_sums().floats() : packed_floats(); }
  void run(FloatOperands operands, float* scratch) const;

 private:
  // A tap of one axis that reaches a position of the result, and the position that it reads.
  struct Reach {
    Index tap, source;
  };
  // A strided gradient of x has other taps for each phase of a line's pixels.
  struct Phase {
    DepthwiseLine::Form form;
    Index tap_step, source_step;
    std::vector<Reach> run_starts;
  };

  bool reads_bf16() const { return params_.types.operands == compiler::ElementType::bf16; }
  bool sums_filters() const { return params_.direction == ops::Convolution::Direction::weights; }
  OwnParts own_sums() const { return {packed_floats(), threads_, operand_values(params_)}; }
  std::vector<Reach> reaches(std::size_t axis, Index position) const;
  Phase phase_at(Index column) const;
  template <class Visit>
  void for_weights(const Visit& given) const;
  void run_lines(const FloatOperands& operands, Index first, Index end) const;
  void finish_filter_gradient(float* dw, float* scratch) const;

  ops::Convolution::Params params_;
  RunDepthwiseLine kernel_;
  const TileKernel* tiles_;
  bool is_backward_;  // Whether it computes x, and its taps read y.
  Shape source_, result_;
  Index threads_, channels_, group_, taps_;
  Index step_;  // From one tap of the packed filters to the next.
  std::vector<std::vector<Reach>> of_lines_;
  std::vector<Phase> phases_;
};

}  // namespace learner::backend::cpu
