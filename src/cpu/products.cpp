#include "cpu/products.hpp"

#include <array>
#include <utility>

#include "cpu/direct_convolution.hpp"
#include "cpu/filter_gradient.hpp"
#include "cpu/onednn.hpp"
#include "cpu/threads.hpp"
#include "cpu/winograd_convolution.hpp"
#include "ops/convert_type.hpp"

namespace learner::cpu {
namespace {

using ops::Convolution;
using ops::MatMul;

ProductKernel on_arguments(const Convolution::Form& form, const ConvolutionKernel& kernel) {
  return {kernel.name, kernel.scratch_bytes, [=](const Arguments& arguments) {
            return kernel.bind(Convolution(form).operands(arguments), arguments.scratch);
          }};
}

std::optional<ProductKernel> on_patches(const Convolution::Form& form) {
  const int threads = thread_count();
  if (DirectConvolution::pays_off(form, threads))
    return on_arguments(form, own_kernel("direct", DirectConvolution(form, threads)));
  if (FilterGradient::pays_off(form))
    return on_arguments(form, own_kernel("direct", FilterGradient(form, threads)));
  return std::nullopt;
}

ProductKernel in_fp32(const Convolution::Form& form) {
  if (WinogradConvolution::pays_off(form))
    return on_arguments(form, own_kernel("Winograd", WinogradConvolution(form, thread_count())));
  if (std::optional<ProductKernel> kernel = on_patches(form)) return *kernel;
  return on_arguments(form, *onednn_convolution(form));
}

// The gradient of an InnerProduct's weights is large and has only the batch as its depth, and
// oneDNN takes twice as long for it.
ProductKernel shallow_product(const MatMul::Form& form) {
  const TileKernel& kernel = tile_kernel(best_instruction_set());
  const auto run = [form, &kernel](const Arguments& a) {
    auto* packed = reinterpret_cast<float*>(a.scratch);
    const Index size = form.rows * form.columns;
    parallel_for(divide_up(form.columns, kernel.panel), size, [&](Index panel) {
      const Index first = panel * kernel.panel;
      kernel.pack({a.in(1) + first, form.columns}, form.depth,
                  std::min(kernel.panel, form.columns - first), packed + first * form.depth);
    });
    constexpr Index kRows = 48;
    parallel_for(divide_up(form.rows, kRows), size, [&](Index block) {
      const Index first = block * kRows;
      kernel.multiply({{std::min(kRows, form.rows - first), form.columns, form.depth},
                       a.in(0) + first,
                       {1},
                       {form.rows},
                       packed,
                       a.out(0) + first * form.columns,
                       {form.columns}});
    });
  };
  return {"tiles", kernel.packed_floats(form.depth, form.columns) * sizeof(float),
          [run](const Arguments& arguments) { return std::bind_front(run, arguments); }};
}

ProductKernel in_fp32(const MatMul::Form& form) {
  constexpr Index kShallow = 256;
  if (form.a_transposed && !form.b_transposed && form.depth <= kShallow)
    return shallow_product(form);
  return {"sgemm", 0, [form](const Arguments& a) {
            return [=] {
              multiply({form.rows, form.columns, form.depth},
                       {a.in(0), form.a_stride(), form.a_transposed},
                       {a.in(1), form.b_stride(), form.b_transposed}, a.out(0), form.columns);
            };
          }};
}

// Our products of pairs are for AMD's processors. Intel's have their bf16 speed in AMX, which only
// oneDNN uses.
bool multiplies_pairs() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

std::optional<ProductKernel> in_bf16(const Convolution::Form& form) {
  if (multiplies_pairs()) {
    if (std::optional<ProductKernel> kernel = on_patches(form)) return kernel;
  }
  // With so few channels, oneDNN's kernels leave most lanes idle.
  constexpr Index kLeastChannels = 32;
  Convolution::Form wide = form;
  wide.types = {};
  if (form.x[1] < kLeastChannels &&
      (DirectConvolution::pays_off(wide, thread_count()) || FilterGradient::pays_off(wide))) {
    return std::nullopt;
  }
  const std::optional<ConvolutionKernel> kernel = onednn_convolution(form);
  return kernel ? std::optional(on_arguments(form, *kernel)) : std::nullopt;
}

std::optional<ProductKernel> in_bf16(const MatMul::Form& form) {
  const std::optional<MatMulKernel> kernel = onednn_matmul(form);
  if (!kernel) return std::nullopt;
  return ProductKernel{"bf16 matmul", kernel->scratch_bytes, kernel->bind};
}

// The numbers of values in the two factors and in the result.
using Counts = std::array<Index, 3>;

Counts counts_of(const Convolution::Form& form) {
  const auto [x, w, y] =
      Counts{element_count(form.x), element_count(form.w), element_count(form.y)};
  return std::array<Counts, 3>{{{x, w, y}, {y, w, x}, {x, y, w}}}.at(
      static_cast<std::size_t>(form.direction));
}

Counts counts_of(const MatMul::Form& form) {
  return {form.rows * form.depth, form.depth * form.columns, form.rows * form.columns};
}

Work conversion(Arguments::Operand from, Arguments::Operand to, Index count) {
  const ops::ConvertType op(count);
  return [op, run = functor_table(best_instruction_set()).find(op),
          arguments = Arguments{{from}, {to}}] { run(op, arguments); };
}

// Runs `wide` on copies in scratch memory.
ProductKernel widened(const ProductKernel& wide, const Counts& counts, ElementType result) {
  const auto bytes = [=](std::size_t i) {
    return round_up(counts.at(i) * sizeof(float), kAlignment);
  };
  const bool narrows = result == ElementType::bf16;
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
    if (narrows) own.outputs[0] = take(2);
    parts.push_back(wide.bind(own));
    if (narrows) parts.push_back(conversion(own.outputs[0], given.outputs[0], counts[2]));
    return [parts] {
      for (const Work& part : parts) part();
    };
  };
  return {wide.name, wide.scratch_bytes + bytes(0) + bytes(1) + (narrows ? bytes(2) : 0), bind};
}

template <class Form>
ProductKernel choose(const Form& form, Bf16Products bf16) {
  if (form.types.factors != ElementType::bf16) return in_fp32(form);
  if (bf16 == Bf16Products::native && has_bf16_instructions()) {
    if (std::optional<ProductKernel> kernel = in_bf16(form)) return *kernel;
  }
  Form wide = form;
  wide.types = {};
  return widened(in_fp32(wide), counts_of(form), form.types.result);
}

}  // namespace

std::optional<ProductKernel> product_kernel(const Op& op, Bf16Products bf16) {
  if (const auto* convolution = dynamic_cast<const Convolution*>(&op))
    return choose(convolution->form, bf16);
  if (const auto* product = dynamic_cast<const MatMul*>(&op)) return choose(product->form, bf16);
  return std::nullopt;
}

}  // namespace learner::cpu
