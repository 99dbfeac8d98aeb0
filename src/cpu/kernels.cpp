#include "cpu/kernels.hpp"

#include "cpu/matrix_product.hpp"
#include "ops/all_reduce.hpp"
#include "ops/matmul.hpp"

namespace learner::cpu {
namespace {

void run_matmul(const ops::MatMul::Form& form, const Arguments& a) {
  multiply({form.rows, form.columns, form.depth}, {a.in(0), form.a_stride(), form.a_transposed},
           {a.in(1), form.b_stride(), form.b_transposed}, a.out(0), form.columns);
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
    return [form = product->form, arguments] { run_matmul(form, arguments); };
  }
  if (const auto* reduce = dynamic_cast<const ops::AllReduce*>(&op)) {
    return [&ranks = world.host_communicator(), values = arguments.out(0), count = reduce->count] {
      ranks.all_reduce(values, count);
    };
  }
  return [run = functor_table(instructions).find(op), &op, arguments] { run(op, arguments); };
}

}  // namespace learner::cpu
