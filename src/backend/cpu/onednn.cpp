#include <cfloat>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>

#include "backend/cpu/convolution.hpp"
#include "base/error.hpp"

namespace learner::backend::cpu {

using compiler::ElementType;

namespace {

using dnnl::memory;
using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::data_type data_type(ElementType type) {
  return type == ElementType::bf16 ? memory::data_type::bf16 : memory::data_type::f32;
}

dnnl::primitive_attr with_own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

bool is_reference(const dnnl::primitive_desc& primitive) {
  return std::string_view(primitive.impl_info_str()).find("ref") != std::string_view::npos;
}

memory::desc image_desc(const Shape& shape, ElementType type) {
  using Tag = memory::format_tag;
  return {shape, data_type(type), std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(shape.size() - 3)};
}

Shape grouped_weights_shape(const Params& params) {
  Shape shape = params.w;
  shape[0] /= params.window.groups;
  if (params.window.groups > 1) shape.insert(shape.begin(), params.window.groups);
  return shape;
}

memory::desc stored_weights_desc(const Params& params) {
  const Shape shape = grouped_weights_shape(params);
  Shape strides = compiler::channels_last_strides(params.w);
  if (params.window.groups > 1) strides.insert(strides.begin(), strides[0] * shape[1]);
  return {shape, data_type(params.w_type()), strides};
}

memory::desc bias_desc(const Params& params) {
  if (!params.adds_bias) return {};
  return {{params.w[0]}, memory::data_type::f32, memory::format_tag::x};
}

// oneDNN's choice of kernel, which works on weights in a layout of its own.
struct Choice {
  dnnl::primitive_desc primitive;
  memory::desc packed_weights;
};

// Two of oneDNN's kernels for the weight gradient are faulty.
bool is_unsafe(const Params& params, std::string_view kernel) {
  // In bf16, its sums are wrong for an image that is narrower than the stride.
  if (params.types.operands == ElementType::bf16 && params.x.back() < params.window.stride.back())
    return true;
  // Its 1x1 kernels gather a strided image into scratch memory, and write beyond that when the
  // channels do not fill a vector (oneDNN's issue 6035).
  constexpr Index kWidestVector = 16;
  return kernel.find("1x1") != std::string_view::npos &&
         std::ranges::max(params.window.stride) > 1 && params.w[1] % kWidestVector != 0;
}

// oneDNN 3 drops an element-wise step's factor, and the objects that described an operation.
#if DNNL_VERSION_MAJOR >= 3
void append_step(dnnl::post_ops& steps, dnnl::algorithm kind, float alpha) {
  steps.append_eltwise(kind, alpha, 0);
}

template <class Primitive, class... Parts>
std::tuple<Parts...> describe(const Parts&... parts) {
  return {parts...};
}

template <class Primitive, class Operation, class... Rest>
Primitive::primitive_desc choose_primitive(const Operation& operation,
                                           const dnnl::primitive_attr& attributes,
                                           const Rest&... hint) {
  return std::apply(
      [&](const auto&... parts) {
        return typename Primitive::primitive_desc(engine(), parts..., hint..., attributes);
      },
      operation);
}
#else
void append_step(dnnl::post_ops& steps, dnnl::algorithm kind, float alpha) {
  steps.append_eltwise(1, kind, alpha, 0);
}

template <class Primitive, class... Parts>
Primitive::desc describe(const Parts&... parts) {
  return {parts...};
}

template <class Primitive, class Operation, class... Rest>
Primitive::primitive_desc choose_primitive(const Operation& operation,
                                           const dnnl::primitive_attr& attributes,
                                           const Rest&... hint) {
  return {operation, attributes, engine(), hint...};
}
#endif

// oneDNN's plain ReLU turns a NaN into 0, which would hide it. Its leaky one does not, and two of
// the least slope leave -0; the last step makes that 0.
dnnl::post_ops relu_that_keeps_nan() {
  dnnl::post_ops steps;
  append_step(steps, dnnl::algorithm::eltwise_relu, FLT_MIN);
  append_step(steps, dnnl::algorithm::eltwise_relu, FLT_MIN);
  append_step(steps, dnnl::algorithm::eltwise_linear, 1);
  return steps;
}

Choice choose_kernel(const Params& params) {
  const Shape weights_shape = grouped_weights_shape(params);
  const auto any_weights = [&](ElementType type) {
    return memory::desc(weights_shape, data_type(type), memory::format_tag::any);
  };
  const memory::desc x = image_desc(params.x, params.x_type());
  const memory::desc y = image_desc(params.y, params.y_type());
  const memory::desc w = any_weights(params.w_type());
  const Shape& stride = params.window.stride;
  const Shape& pad = params.window.pad;
  Shape gaps = params.window.dilation;
  for (Index& gap : gaps) --gap;
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::primitive_attr attributes = with_own_scratch();
  if (params.rectifies) attributes.set_post_ops(relu_that_keeps_nan());

  using Forward = dnnl::convolution_forward;
  using Data = dnnl::convolution_backward_data;
  using Weights = dnnl::convolution_backward_weights;
  const auto forward = choose_primitive<Forward>(
      describe<Forward>(
          dnnl::prop_kind::forward_training, kDirect, image_desc(params.x, params.types.operands),
          any_weights(params.types.operands), bias_desc(params), y, stride, gaps, pad, pad),
      attributes);
  if (params.direction == Direction::forward) return {forward, forward.weights_desc()};
  if (params.direction == Direction::data) {
    const auto data = choose_primitive<Data>(
        describe<Data>(kDirect, x, w, y, stride, gaps, pad, pad), attributes, forward);
    return {data, data.weights_desc()};
  }
  // oneDNN 2 keeps a pointer to this, which next_impl follows.
  const auto gradient = describe<Weights>(kDirect, x, w, y, stride, gaps, pad, pad);
  auto weights = choose_primitive<Weights>(gradient, attributes, forward);
  while (is_unsafe(params, weights.impl_info_str())) {
    if (!weights.next_impl())
      throw dnnl::error(dnnl_unimplemented,
                        "none of its kernels is known to be correct for this case");
  }
  return {weights, weights.diff_weights_desc()};
}

// Each direction has its own packed layout, so weights that change are packed in scratch memory.
std::size_t scratch_for_packing(const Params& params, const Choice& choice) {
  if (params.has_packed_filters || choice.packed_weights == stored_weights_desc(params)) return 0;
  return round_up(choice.packed_weights.get_size(), compiler::kAlignment);
}

Work reordering(const memory& from, const memory& to) {
  return [stream = dnnl::stream(engine()), reorder = dnnl::primitive(dnnl::reorder(from, to)),
          bound = std::unordered_map<int, memory>{{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}] {
    reorder.execute(stream, bound);
  };
}

Work bind_packing(const Params& params, const Choice& choice, void* w, std::byte* packed) {
  return reordering({stored_weights_desc(params), engine(), w},
                    {choice.packed_weights, engine(), packed});
}

Work bind_convolution(const Params& params, const Choice& choice,
                      const ops::Convolution::Operands& operands, std::byte* scratch,
                      Neighbours /*neighbours*/) {
  const bool packs = scratch_for_packing(params, choice) > 0;
  const memory stored(stored_weights_desc(params), engine(), operands.w);
  const memory packed(choice.packed_weights, engine(), packs ? scratch : operands.w);
  const bool writes_weights = params.direction == Direction::weights;
  std::unordered_map<int, memory> bound{
      {params.direction == Direction::data ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
       memory(image_desc(params.x, params.x_type()), engine(), operands.x)},
      {params.direction == Direction::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
       memory(image_desc(params.y, params.y_type()), engine(), operands.y)},
      {writes_weights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed},
      {DNNL_ARG_SCRATCHPAD, memory(choice.primitive.scratchpad_desc(), engine(),
                                   scratch + scratch_for_packing(params, choice))}};
  if (params.adds_bias) bound[DNNL_ARG_BIAS] = memory(bias_desc(params), engine(), operands.bias);
  Work convolve = [bound, stream = dnnl::stream(engine()),
                   primitive = dnnl::primitive(choice.primitive)] {
    primitive.execute(stream, bound);
  };
  if (!packs) return convolve;
  return writes_weights ? in_turn({convolve, reordering(packed, stored)})
                        : in_turn({reordering(stored, packed), convolve});
}

}  // namespace

std::optional<ConvolutionKernel> onednn_convolution(const Params& params) {
  const bool is_bf16 = params.types.operands == ElementType::bf16;
  try {
    const Choice choice = choose_kernel(params);
    if (is_bf16 && is_reference(choice.primitive)) return std::nullopt;
    return ConvolutionKernel{
        choice.primitive.impl_info_str(),
        scratch_for_packing(params, choice) + choice.primitive.scratchpad_desc().get_size(),
        std::bind_front(bind_convolution, params, choice),
        round_up(choice.packed_weights.get_size(), compiler::kAlignment),
        std::bind_front(bind_packing, params, choice)};
  } catch (const dnnl::error& error) {
    if (is_bf16) return std::nullopt;
    fail("oneDNN cannot run the {}: {}", describe(params), error.what());
  }
}

std::string onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

std::string onednn_description() {
  return fmt::format("oneDNN {} with instruction set {:#x}", onednn_version(),
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

bool has_bf16_instructions() {
  const auto bf16 = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & bf16) == bf16;
}

std::optional<MatMulKernel> onednn_matmul(const ops::MatMul::Params& params) {
  const auto matrix = [&](Index rows, Index columns, ElementType type, bool is_transposed) {
    if (params.matrices > 1) {
      return memory::desc({params.matrices, rows, columns}, data_type(type),
                          is_transposed ? memory::format_tag::acb : memory::format_tag::abc);
    }
    return memory::desc({rows, columns}, data_type(type),
                        is_transposed ? memory::format_tag::ba : memory::format_tag::ab);
  };
  const memory::desc a =
      matrix(params.rows, params.depth, params.types.operands, params.a_transposed);
  const memory::desc b =
      matrix(params.depth, params.columns, params.types.operands, params.b_transposed);
  const memory::desc y = matrix(params.rows, params.columns, params.types.result, false);
  dnnl::matmul::primitive_desc choice;
  try {
    choice = choose_primitive<dnnl::matmul>(describe<dnnl::matmul>(a, b, y), with_own_scratch());
  } catch (const dnnl::error&) {
    return std::nullopt;
  }
  if (is_reference(choice)) return std::nullopt;
  const auto bind = [=](const compiler::Arguments& arguments) {
    const std::unordered_map<int, memory> bound{
        {DNNL_ARG_SRC, memory(a, engine(), arguments.inputs[0].data)},
        {DNNL_ARG_WEIGHTS, memory(b, engine(), arguments.inputs[1].data)},
        {DNNL_ARG_DST, memory(y, engine(), arguments.outputs[0].data)},
        {DNNL_ARG_SCRATCHPAD, memory(choice.scratchpad_desc(), engine(), arguments.scratch)}};
    return [=, stream = dnnl::stream(engine()), matmul = dnnl::primitive(choice)] {
      matmul.execute(stream, bound);
    };
  };
  return MatMulKernel{choice.scratchpad_desc().get_size(), bind};
}

}  // namespace learner::backend::cpu
