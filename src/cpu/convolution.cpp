#include "cpu/convolution.hpp"

#include <glog/logging.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.hpp"
#include "cpu/functors.hpp"
#include "cpu/patch_convolution.hpp"
#include "cpu/threads.hpp"
#include "cpu/winograd_convolution.hpp"

namespace learner::cpu {
namespace {

using dnnl::memory;
using Direction = ops::Convolution::Direction;
using Form = ops::Convolution::Form;

constexpr auto kFloat = memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::desc image_desc(const Shape& shape) {
  using Tag = memory::format_tag;
  return {shape, kFloat, std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(shape.size() - 3)};
}

memory::desc stored_weights_desc(const Form& form) {
  Shape shape = form.w;
  Shape strides = channels_last_strides(shape);
  if (const Index groups = form.window.groups; groups > 1) {
    shape[0] /= groups;
    strides.insert(strides.begin(), strides[0] * shape[0]);
    shape.insert(shape.begin(), groups);
  }
  return {shape, kFloat, strides};
}

// oneDNN's choice of kernel, which works on weights in a blocked layout of its own.
struct Choice {
  dnnl::primitive_desc primitive;
  memory::desc packed_weights;

  std::size_t packed_bytes() const { return round_up(packed_weights.get_size(), kAlignment); }
  std::size_t scratch_bytes() const {
    return packed_bytes() + primitive.scratchpad_desc().get_size();
  }
};

// oneDNN's 1x1 kernels gather a strided image into scratch memory, and their weight gradient writes
// beyond it when the channels do not fill a vector (oneDNN's issue 6035).
bool is_unsafe(const Form& form, std::string_view kernel) {
  constexpr Index kWidestVector = 16;
  return kernel.find("1x1") != std::string_view::npos && std::ranges::max(form.window.stride) > 1 &&
         form.w[1] % kWidestVector != 0;
}

Choice choose_kernel(const Form& form) {
  const memory::desc x = image_desc(form.x);
  const memory::desc y = image_desc(form.y);
  const memory::desc w(stored_weights_desc(form).dims(), kFloat, memory::format_tag::any);
  const Shape& stride = form.window.stride;
  const Shape& pad = form.window.pad;
  Shape gaps = form.window.dilation;
  for (Index& gap : gaps) --gap;
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);

  try {
    const dnnl::convolution_forward::primitive_desc forward(
        {dnnl::prop_kind::forward_training, kDirect, x, w, y, stride, gaps, pad, pad}, attributes,
        engine());
    if (form.direction == Direction::forward) return {forward, forward.weights_desc()};
    if (form.direction == Direction::data) {
      const dnnl::convolution_backward_data::primitive_desc data(
          {kDirect, x, w, y, stride, gaps, pad, pad}, attributes, engine(), forward);
      return {data, data.weights_desc()};
    }
    const dnnl::convolution_backward_weights::desc gradient(kDirect, x, w, y, stride, gaps, pad,
                                                            pad);
    dnnl::convolution_backward_weights::primitive_desc weights(gradient, attributes, engine(),
                                                               forward);
    while (is_unsafe(form, weights.impl_info_str())) {
      if (!weights.next_impl()) fail("oneDNN has no sound kernel for the {}", to_string(form));
    }
    return {weights, weights.diff_weights_desc()};
  } catch (const dnnl::error& error) {
    fail("oneDNN cannot run the {}: {}", to_string(form), error.what());
  }
}

struct OwnKernel {
  template <class Kernel>
  OwnKernel(const char* name, const Kernel& kernel)
      : name(name),
        scratch_bytes(kernel.scratch_bytes()),
        run(std::bind_front(&Kernel::run, kernel)) {}

  const char* name;
  std::size_t scratch_bytes;
  std::function<void(const ops::Convolution::Operands&, std::byte*)> run;
};

// One of ours, where it beats oneDNN's.
std::optional<OwnKernel> own_kernel(const Form& form) {
  if (WinogradConvolution::pays_off(form)) return OwnKernel("Winograd", WinogradConvolution(form));
  if (best_instruction_set() != InstructionSet::avx512 &&
      PatchConvolution::pays_off(form, thread_count())) {
    return OwnKernel("patches", PatchConvolution(form, thread_count()));
  }
  return std::nullopt;
}

}  // namespace

std::size_t convolution_scratch_bytes(const ops::Convolution& op) {
  const auto own = own_kernel(op.form);
  return own ? own->scratch_bytes : choose_kernel(op.form).scratch_bytes();
}

std::string convolution_kernel_name(const ops::Convolution& op) {
  const auto own = own_kernel(op.form);
  return own ? own->name : choose_kernel(op.form).primitive.impl_info_str();
}

// Each direction has its own packed layout and uses it once in a pass, so packed weights are
// scratch memory.
Work prepare_convolution(const ops::Convolution& op, const Arguments& arguments) {
  const Form& form = op.form;
  const ops::Convolution::Operands operands = op.operands(arguments);
  if (const auto own = own_kernel(form)) {
    CHECK_LE(own->scratch_bytes, arguments.scratch_bytes);
    return [=, scratch = arguments.scratch] { own->run(operands, scratch); };
  }
  const Choice choice = choose_kernel(form);
  CHECK_LE(choice.scratch_bytes(), arguments.scratch_bytes);
  const memory stored(stored_weights_desc(form), engine(), operands.w);
  const memory packed(choice.packed_weights, engine(), arguments.scratch);
  const bool writes_weights = form.direction == Direction::weights;
  const std::unordered_map<int, memory> bound{
      {form.direction == Direction::data ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
       memory(image_desc(form.x), engine(), operands.x)},
      {form.direction == Direction::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
       memory(image_desc(form.y), engine(), operands.y)},
      {writes_weights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed},
      {DNNL_ARG_SCRATCHPAD, memory(choice.primitive.scratchpad_desc(), engine(),
                                   arguments.scratch + choice.packed_bytes())}};
  const memory from = writes_weights ? packed : stored;
  const memory to = writes_weights ? stored : packed;
  const std::unordered_map<int, memory> reordered{{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};

  return [=, stream = dnnl::stream(engine()), reorder = dnnl::primitive(dnnl::reorder(from, to)),
          convolve = dnnl::primitive(choice.primitive)] {
    if (!writes_weights) reorder.execute(stream, reordered);
    convolve.execute(stream, bound);
    if (writes_weights) reorder.execute(stream, reordered);
  };
}

}  // namespace learner::cpu
