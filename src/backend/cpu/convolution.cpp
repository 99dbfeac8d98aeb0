#include "backend/cpu/convolution.hpp"

#include <array>
#include <utility>

#include "backend/cpu/direct_convolution.hpp"
#include "backend/cpu/threads.hpp"
#include "backend/cpu/winograd_convolution.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::backend::cpu {

using compiler::Arguments;

namespace {

using ops::Convolution;
using ops::MatMul;

GemmKernel on_arguments(const Convolution::Params& params, const ConvolutionKernel& kernel) {
  return {kernel.name, kernel.scratch_bytes, [=](const Arguments& arguments) {
            return kernel.bind(Convolution(params).operands(arguments), arguments.scratch);
          }};
}

std::optional<GemmKernel> on_patches(const Convolution::Params& params) {
  const int threads = thread_count();
  if (DirectConvolution::pays_off(params, threads))
    return on_arguments(params, own_kernel("direct", DirectConvolution(params, threads)));
  if (FilterGradient::pays_off(params))
    return on_arguments(params, own_kernel("direct", FilterGradient(params, threads)));
  return std::nullopt;
}

GemmKernel in_fp32(const Convolution::Params& params) {
  if (WinogradConvolution::pays_off(params))
    return on_arguments(params,
                        own_kernel("Winograd", WinogradConvolution(params, thread_count())));
  if (std::optional<GemmKernel> kernel = on_patches(params)) return *kernel;
  return on_arguments(params, *onednn_convolution(params));
}

// The gradient of an InnerProduct's weights is large and has only the batch as its depth, and
// oneDNN takes twice as long for it.
GemmKernel shallow_matmul(const MatMul::Params& params) {
  const TileKernel& kernel = tile_kernel(best_instruction_set());
  const auto run = [params, &kernel](const Arguments& a) {
    auto* packed = reinterpret_cast<float*>(a.scratch);
    const Index size = params.rows * params.columns;
    parallel_for(divide_up(params.columns, kernel.panel), size, [&](Index panel) {
      const Index first = panel * kernel.panel;
      kernel.pack({a.in(1) + first, params.columns}, params.depth,
                  std::min(kernel.panel, params.columns - first), packed + first * params.depth);
    });
    constexpr Index kRows = 48;
    parallel_for(divide_up(params.rows, kRows), size, [&](Index block) {
      const Index first = block * kRows;
      kernel.multiply({{std::min(kRows, params.rows - first), params.columns, params.depth},
                       a.in(0) + first,
                       {1},
                       {params.rows},
                       packed,
                       a.out(0) + first * params.columns,
                       {params.columns}});
    });
  };
  return {"tiles", kernel.packed_floats(params.depth, params.columns) * sizeof(float),
          [run](const Arguments& arguments) { return std::bind_front(run, arguments); }};
}

GemmKernel in_fp32(const MatMul::Params& params) {
  constexpr Index kShallow = 256;
  if (params.a_transposed && !params.b_transposed && params.depth <= kShallow)
    return shallow_matmul(params);
  return {"sgemm", 0, [params](const Arguments& a) {
            return [=] {
              multiply({params.rows, params.columns, params.depth},
                       {a.in(0), params.a_stride(), params.a_transposed},
                       {a.in(1), params.b_stride(), params.b_transposed}, a.out(0), params.columns);
            };
          }};
}

// Our bf16 kernels are for AMD's processors. Intel's have their bf16 speed in AMX, which only
// oneDNN uses.
bool multiplies_pairs() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

std::optional<GemmKernel> in_bf16(const Convolution::Params& params) {
  if (multiplies_pairs()) {
    if (std::optional<GemmKernel> kernel = on_patches(params)) return kernel;
  }
  // With so few channels, oneDNN's kernels leave most lanes idle.
  constexpr Index kLeastChannels = 32;
  Convolution::Params fp32 = params;
  fp32.types = {};
  if (params.x[1] < kLeastChannels &&
      (DirectConvolution::pays_off(fp32, thread_count()) || FilterGradient::pays_off(fp32))) {
    return std::nullopt;
  }
  const std::optional<ConvolutionKernel> kernel = onednn_convolution(params);
  return kernel ? std::optional(on_arguments(params, *kernel)) : std::nullopt;
}

std::optional<GemmKernel> in_bf16(const MatMul::Params& params) {
  const std::optional<MatMulKernel> kernel = onednn_matmul(params);
  if (!kernel) return std::nullopt;
  return GemmKernel{"bf16 matmul", kernel->scratch_bytes, kernel->bind};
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
  return {params.rows * params.depth, params.depth * params.columns, params.rows * params.columns};
}

Work conversion(Arguments::Operand from, Arguments::Operand to, Index count) {
  const ops::ConvertType op(count);
  return [op, run = functor_table(best_instruction_set()).find(op),
          arguments = Arguments{{from}, {to}}] { run(op, arguments); };
}

// Runs `fp32` on copies in scratch memory.
GemmKernel via_fp32(const GemmKernel& fp32, const Counts& counts, compiler::ElementType result) {
  const auto bytes = [=](std::size_t i) {
    return round_up(counts.at(i) * sizeof(float), compiler::kAlignment);
  };
  const bool writes_bf16 = result == compiler::ElementType::bf16;
  const auto bind = [=](const Arguments& given) {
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
    parts.push_back(fp32.bind(own));
    if (writes_bf16) parts.push_back(conversion(own.outputs[0], given.outputs[0], counts[2]));
    return [parts] {
      for (const Work& part : parts) part();
    };
  };
  return {fp32.name, fp32.scratch_bytes + bytes(0) + bytes(1) + (writes_bf16 ? bytes(2) : 0), bind};
}

template <class Params>
GemmKernel choose(const Params& params, Bf16Arithmetic bf16) {
  if (params.types.operands != compiler::ElementType::bf16) return in_fp32(params);
  if (bf16 == Bf16Arithmetic::native && has_bf16_instructions()) {
    if (std::optional<GemmKernel> kernel = in_bf16(params)) return *kernel;
  }
  Params fp32 = params;
  fp32.types = {};
  return via_fp32(in_fp32(fp32), counts_of(params), params.types.result);
}

}  // namespace

std::optional<GemmKernel> gemm_kernel(const compiler::Op& op, Bf16Arithmetic bf16) {
  if (const auto* convolution = dynamic_cast<const Convolution*>(&op))
    return choose(convolution->params, bf16);
  if (const auto* matmul = dynamic_cast<const MatMul*>(&op)) return choose(matmul->params, bf16);
  return std::nullopt;
}

}  // namespace learner::backend::cpu
