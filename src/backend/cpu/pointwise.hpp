#pragma once

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/gemm.hpp"

namespace learner::backend::cpu {

// A 1x1 convolution without stride, padding or groups, which is one matmul in each direction.
class PointwiseConvolution {
 public:
  static bool can_run(const ops::Convolution::Params& params) {
    return element_count(params.w, 2, params.w.size()) == 1 && params.window.groups == 1 &&
           element_count(params.window.stride) == 1 && std::ranges::max(params.window.pad) == 0;
  }

  // A forward pass never pairs the pixels of different samples.
  static bool gains_from_strassen(const ops::Convolution::Params& params) {
    return Gemm::gains_from_strassen(problem(params, false)) &&
           (!params.makes_activations() || element_count(params.y, 2, params.y.size()) % 2 == 0);
  }

  PointwiseConvolution(const ops::Convolution::Params& params, bool uses_strassen, int threads,
                       InstructionSet instructions = best_instruction_set())
      : direction_(params.direction),
        rectifies_(params.rectifies),
        gemm_(problem(params, uses_strassen), threads, instructions) {}

  Index packed_floats() const { return gemm_.packed_floats(); }
  void pack(const float* w, float* packed) const { gemm_.pack(w, packed); }

  bool takes_feed() const { return gemm_.takes_feed(); }
  Index scratch_floats() const { return gemm_.scratch_floats(); }
  void run(const FloatOperands& operands, float* scratch) const {
    const auto [x, w, y, bias, neighbours] = operands;
    if (direction_ == Direction::forward)
      return gemm_.run({x, w, y, {bias, rectifies_}, neighbours}, scratch);
    if (direction_ == Direction::data) return gemm_.run({y, w, x, {}, neighbours}, scratch);
    gemm_.run({y, x, w, {}, neighbours}, scratch);
  }

 private:
  using Direction = ops::Convolution::Direction;

  static Gemm::Problem problem(const ops::Convolution::Params& params, bool uses_strassen) {
    const Index filters = params.w[0];
    const Index channels = params.w[1];
    const Index pixels = element_count(params.y) / filters;
    if (params.direction == Direction::weights)
      return {{filters, channels, pixels}, true, false, uses_strassen};
    if (params.direction == Direction::forward)
      return {{pixels, filters, channels}, false, true, uses_strassen, params.has_packed_filters};
    return {{pixels, channels, filters}, false, false, uses_strassen, params.has_packed_filters,
            !params.makes_activations()};
  }

  Direction direction_;
  bool rectifies_;
  Gemm gemm_;
};

}  // namespace learner::backend::cpu
