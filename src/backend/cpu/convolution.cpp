#include "backend/cpu/convolution.hpp"

#include <array>
#include <utility>

#include "backend/cpu/depthwise.hpp"
#include "backend/cpu/direct_convolution.hpp"
#include "backend/cpu/merged_groups.hpp"
#include "backend/cpu/phases.hpp"
#include "backend/cpu/pointwise.hpp"
#include "backend/cpu/threads.hpp"
#include "backend/cpu/winograd_convolution.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::backend::cpu {

using compiler::Arguments;

namespace {

using ops::Convolution;
using ops::MatMul;

using Direction = Convolution::Direction;

GemmKernel on_arguments(const Convolution::Params& params, const ConvolutionKernel& kernel) {
  return {kernel.name, kernel.scratch_bytes,
          [=](const Arguments& arguments, Neighbours neighbours) {
            return kernel.bind(Convolution(params).operands(arguments), arguments.scratch,
                               neighbours);
          },
          0, kernel.takes_feed};
}

std::optional<ConvolutionKernel> on_patches(const Convolution::Params& params) {
  const int threads = thread_count();
  if (DirectConvolution::pays_off(params, threads))
    return own_kernel("direct", DirectConvolution(params, threads));
  if (FilterGradient::pays_off(params))
    return own_kernel("direct", FilterGradient(params, threads));
  return std::nullopt;
}

ConvolutionKernel in_fp32(const Convolution::Params& params) {
  const int threads = thread_count();
  if (DepthwiseConvolution::can_run(params))
    return own_kernel("depthwise", DepthwiseConvolution(params, threads));
  if (PointwiseConvolution::can_run(params)) {
    const bool halves = PointwiseConvolution::gains_from_strassen(params);
    return own_kernel(halves ? "Strassen" : "pointwise",
                      PointwiseConvolution(params, halves, threads));
  }
  if (const std::optional<Convolution::Params> phases = on_phases(params)) {
    const double of_direct = static_cast<double>(element_count(params.w)) /
                             static_cast<double>(element_count(phases->w));
    if (const auto form = WinogradConvolution::useful_form(*phases, of_direct))
      return through_phases(params,
                            own_kernel("Winograd", WinogradConvolution(*phases, *form, threads)));
  }
  const Index merged = groups_to_merge(params);
  const Convolution::Params wide = with_merged_groups(params, merged);
  const std::optional<winograd::Form> form = WinogradConvolution::useful_form(wide);
  const std::optional<ConvolutionKernel> kernel =
      form ? own_kernel("Winograd",
                        WinogradConvolution(wide, *form, threads, best_instruction_set(), merged))
           : on_patches(wide);
  return kernel ? on_merged_groups(params, merged, *kernel) : *onednn_convolution(params);
}

// An InnerProduct at a small batch reads its weights only a few times, which does not repay packing
// them. In the transposed product they are the left operand, which is read in place.
GemmKernel transposed_matmul(const MatMul::Params& params) {
  const auto gemm = std::make_shared<const Gemm>(
      Gemm::Problem{{params.columns, params.rows, params.depth}, false, true}, thread_count());
  const Index result_floats = aligned_floats(params.rows * params.columns);
  const auto run = [=](const Arguments& a) {
    auto* result = reinterpret_cast<float*>(a.scratch);
    gemm->run({a.in(1), a.in(0), result}, result + result_floats);
    parallel_ranges(params.columns, result_floats, [&](Index first, Index end) {
      tile_kernel(best_instruction_set())
          .transpose({result + first * params.rows, params.rows}, end - first, params.rows,
                     a.out(0) + first, params.columns);
    });
  };
  return {"matmul", (result_floats + gemm->scratch_floats()) * sizeof(float),
          [run](const Arguments& arguments, Neighbours /*neighbours*/) {
            return std::bind_front(run, arguments);
          }};
}

// Each thread takes whole matrices, unless there are too few.
GemmKernel stacked_matmul(const MatMul::Params& p) {
  const int threads = thread_count();
  const Index shares = p.matrices < threads ? 1 : threads;
  const auto gemm = std::make_shared<const Gemm>(
      Gemm::Problem{{p.rows, p.columns, p.depth}, p.a_transposed, p.b_transposed},
      shares == 1 ? threads : 1);
  const OwnParts parts(gemm->scratch_floats(), shares, p.matrices * p.rows * p.columns);
  const auto run = [=](const Arguments& a) {
    parallel_for(shares, kMaxElements, [&](Index share) {
      for (Index i = p.matrices * share / shares; i < p.matrices * (share + 1) / shares; ++i) {
        gemm->run({a.in(0) + i * p.rows * p.depth, a.in(1) + i * p.depth * p.columns,
                   a.out(0) + i * p.rows * p.columns},
                  parts.of(share, reinterpret_cast<float*>(a.scratch)));
      }
    });
  };
  return {"matmul", parts.floats() * sizeof(float),
          [run](const Arguments& arguments, Neighbours /*neighbours*/) {
            return std::bind_front(run, arguments);
          }};
}

GemmKernel in_fp32(const MatMul::Params& params) {
  constexpr Index kSmallBatch = 128;
  if (params.matrices > 1) return stacked_matmul(params);
  if (!params.a_transposed && params.b_transposed) {
    if (params.rows <= kMostRowsOfDots) {
      return {"dot products", 0, [params](const Arguments& a, Neighbours /*neighbours*/) {
                return [=] {
                  multiply_by_dots({params.rows, params.columns, params.depth}, a.in(0), a.in(1),
                                   a.out(0));
                };
              }};
    }
    if (params.rows <= kSmallBatch && params.columns > params.rows)
      return transposed_matmul(params);
  }
  const auto gemm = std::make_shared<const Gemm>(
      Gemm::Problem{
          {params.rows, params.columns, params.depth}, params.a_transposed, params.b_transposed},
      thread_count());
  return {"matmul", gemm->scratch_floats() * sizeof(float),
          [gemm](const Arguments& a, Neighbours neighbours) {
            return [=] {
              gemm->run({a.in(0), a.in(1), a.out(0), {}, neighbours},
                        reinterpret_cast<float*>(a.scratch));
            };
          }};
}

// Our bf16 kernels are for AMD's processors. Intel's have their bf16 speed in AMX, which only
// oneDNN uses.
bool multiplies_pairs() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && best_instruction_set() == InstructionSet::avx512;
#else
  return false;
#endif
}

Work conversion(Arguments::Operand from, Arguments::Operand to, Index count) {
  const ops::ConvertType op(count);
  return [op, run = functor_table(best_instruction_set()).find(op),
          arguments = Arguments{{from}, {to}}] { run(op, arguments, nullptr); };
}

std::optional<ConvolutionKernel> in_bf16(const Convolution::Params& params) {
  if (DepthwiseConvolution::can_run(params))
    return own_kernel("depthwise", DepthwiseConvolution(params, thread_count()));
  if (multiplies_pairs() && groups_to_merge(params) == 1) {
    // Pairs take half the time, but for the filters' gradient they must first be interleaved.
    const double of_direct = params.direction == Direction::weights ? 0.62 : 0.55;
    if (const auto form = WinogradConvolution::useful_form(params, of_direct))
      return with_widened_filters(
          params, own_kernel("Winograd", WinogradConvolution(params, *form, thread_count())));
    if (std::optional<ConvolutionKernel> kernel = on_patches(params)) return kernel;
  }
  // With so few channels, oneDNN's kernels leave most lanes idle.
  constexpr Index kLeastChannels = 32;
  Convolution::Params fp32 = params;
  fp32.types = {};
  const bool has_own_kernel =
      DirectConvolution::pays_off(fp32, thread_count()) || FilterGradient::pays_off(fp32);
  if ((!multiplies_pairs() && params.x[1] < kLeastChannels && has_own_kernel) ||
      groups_to_merge(params) > 1)
    return std::nullopt;
  return onednn_convolution(params);
}

std::optional<GemmKernel> in_bf16(const MatMul::Params& params) {
  const std::optional<MatMulKernel> kernel = onednn_matmul(params);
  if (!kernel) return std::nullopt;
  return GemmKernel{"bf16 matmul", kernel->scratch_bytes,
                    [kernel](const Arguments& arguments, Neighbours /*neighbours*/) {
                      return kernel->bind(arguments);
                    }};
}

// The numbers of values in the two operands and in the result.
using Counts = std::array<Index, 3>;

Counts counts_of(const Convolution::Params& params) {
  const auto [x, w, y] =
      Counts{element_count(params.x), element_count(params.w), element_count(params.y)};
  return std::array<Counts, 3>{{{x, w, y}, {y, w, x}, {x, y, w}}}.at(
      static_cast<std::size_t>(params.direction));
}

Counts counts_of(const MatMul::Params& params) {
  return {params.matrices * params.rows * params.depth,
          params.matrices * params.depth * params.columns,
          params.matrices * params.rows * params.columns};
}

// Runs `fp32` on copies in scratch memory.
GemmKernel via_fp32(const GemmKernel& fp32, const Counts& counts, compiler::ElementType result) {
  const auto bytes = [=](std::size_t i) {
    return round_up(counts.at(i) * sizeof(float), compiler::kAlignment);
  };
  const bool writes_bf16 = result == compiler::ElementType::bf16;
  const auto bind = [=](const Arguments& given, Neighbours neighbours) {
    Arguments own = given;
    const auto take = [&](std::size_t i) {
      return Arguments::Operand{std::exchange(own.scratch, own.scratch + bytes(i))};
    };
    std::vector<Work> parts;
    for (std::size_t i = 0; i < 2; ++i) {
      own.inputs[i] = take(i);
      parts.push_back(conversion(given.inputs[i], own.inputs[i], counts.at(i)));
    }
    if (writes_bf16) own.outputs[0] = take(2);
    parts.push_back(fp32.bind(own, {.followers = writes_bf16 ? nullptr : neighbours.followers}));
    if (writes_bf16) parts.push_back(conversion(own.outputs[0], given.outputs[0], counts[2]));
    return in_turn(parts);
  };
  return {fp32.name, fp32.scratch_bytes + bytes(0) + bytes(1) + (writes_bf16 ? bytes(2) : 0), bind};
}

// Returns nothing if it must run on copies in fp32.
template <class Params>
auto native_kernel(const Params& params, Bf16Arithmetic bf16) -> decltype(in_bf16(params)) {
  if (params.types.operands != compiler::ElementType::bf16) return in_fp32(params);
  if (bf16 != Bf16Arithmetic::native || !has_bf16_instructions()) return std::nullopt;
  return in_bf16(params);
}

GemmKernel on_arguments(const MatMul::Params& /*params*/, const GemmKernel& kernel) {
  return kernel;
}

template <class Params>
GemmKernel choose(const Params& params, Bf16Arithmetic bf16) {
  if (const auto kernel = native_kernel(params, bf16)) return on_arguments(params, *kernel);
  Params fp32 = params;
  fp32.types = {};
  return via_fp32(on_arguments(fp32, in_fp32(fp32)), counts_of(params), params.types.result);
}

GemmKernel packing(const Convolution::Params& params, Bf16Arithmetic bf16) {
  const std::optional<ConvolutionKernel> kernel = native_kernel(params, bf16);
  if (!kernel) return {};
  return {kernel->name, 0,
          [kernel](const Arguments& a, Neighbours /*neighbours*/) {
            return kernel->bind_packing(a.inputs[0].data, a.out<std::byte>(0));
          },
          kernel->packed_bytes};
}

}  // namespace

Work in_turn(std::vector<Work> parts) {
  return [parts = std::move(parts)] {
    for (const Work& part : parts) part();
  };
}

ConvolutionKernel with_moved_filters(const ConvolutionKernel& kernel,
                                     const Convolution::Params& moved,
                                     const std::function<Work(void*, std::byte*)>& move) {
  const std::size_t bytes = aligned_floats(element_count(moved.w)) * sizeof(float);
  ConvolutionKernel result = kernel;
  if (moved.has_packed_filters) {
    result.packed_bytes += bytes;
    result.bind_packing = [=](void* w, std::byte* packed) {
      return in_turn({move(w, packed + kernel.packed_bytes),
                      kernel.bind_packing(packed + kernel.packed_bytes, packed)});
    };
    return result;
  }
  result.scratch_bytes += bytes;
  result.bind = [=](Convolution::Operands operands, std::byte* scratch, Neighbours neighbours) {
    const Work copy = move(std::exchange(operands.w, scratch), scratch);
    const Work convolve = kernel.bind(operands, scratch + bytes, neighbours);
    return moved.direction == Direction::weights ? in_turn({convolve, copy})
                                                 : in_turn({copy, convolve});
  };
  return result;
}

ConvolutionKernel with_widened_filters(const Convolution::Params& params,
                                       const ConvolutionKernel& kernel) {
  if (params.w_type() != compiler::ElementType::bf16) return kernel;
  return with_moved_filters(kernel, params, [params](void* w, std::byte* wide) {
    const Arguments::Operand narrow{.data = w, .type = compiler::ElementType::bf16};
    const Index count = element_count(params.w);
    return params.direction == Direction::weights ? conversion({wide}, narrow, count)
                                                  : conversion(narrow, {wide}, count);
  });
}

std::optional<GemmKernel> gemm_kernel(const compiler::Op& op, Bf16Arithmetic bf16) {
  if (const auto* convolution = dynamic_cast<const Convolution*>(&op))
    return choose(convolution->params, bf16);
  if (const auto* matmul = dynamic_cast<const MatMul*>(&op)) return choose(matmul->params, bf16);
  if (const auto* pack = dynamic_cast<const ops::PackFilters*>(&op))
    return packing(pack->params, bf16);
  return std::nullopt;
}

}  // namespace learner::backend::cpu
