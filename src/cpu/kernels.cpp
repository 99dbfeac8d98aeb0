#include "cpu/kernels.hpp"

#include <oneapi/dnnl/dnnl.h>

#include "base/error.hpp"
#include "ops/all_reduce.hpp"
#include "ops/matmul.hpp"

namespace learner::cpu {
namespace {

void multiply(const ops::MatMul::Form& form, const Arguments& a) {
  const dnnl_status_t status = dnnl_sgemm(
      form.a_transposed ? 'T' : 'N', form.b_transposed ? 'T' : 'N', form.rows, form.columns,
      form.depth, 1, a.in(0), form.a_stride(), a.in(1), form.b_stride(), 0, a.out(0), form.columns);
  if (status != dnnl_success) fail("oneDNN's matrix product failed with status {}", int{status});
}

std::size_t scratch_bytes(const Op& op) {
  const auto* convolution = dynamic_cast<const ops::Convolution*>(&op);
  return convolution != nullptr ? convolution_scratch_bytes(*convolution)
                                : op.traits().scratch_bytes;
}

}  // namespace

Target target() { return {.name = "cpu", .scratch_bytes = scratch_bytes}; }

Work prepare_work(const Op& op, const Arguments& arguments, World& world,
                  InstructionSet instructions) {
  if (const auto* convolution = dynamic_cast<const ops::Convolution*>(&op)) {
    return prepare_convolution(*convolution, arguments);
  }
  if (const auto* product = dynamic_cast<const ops::MatMul*>(&op)) {
    return [form = product->form, arguments] { multiply(form, arguments); };
  }
  if (const auto* reduce = dynamic_cast<const ops::AllReduce*>(&op)) {
    return [&ranks = world.host_communicator(), values = arguments.out(0), count = reduce->count] {
      ranks.all_reduce(values, count);
    };
  }
  return [run = functor_table(instructions).find(op), &op, arguments] { run(op, arguments); };
}

}  // namespace learner::cpu
