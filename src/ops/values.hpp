#pragma once

// Pointers to operands that are fp32 or bf16, as the plan has it. Arithmetic is always in fp32.
// One functor then serves every mix of types, for a branch that always goes the same way.

#include "graph/op.hpp"
#include "ops/lanes.hpp"

namespace learner::ops {

template <class Void>
struct Values {
  Values() = default;
  // Functors are built from operands.
  // NOLINTNEXTLINE(google-explicit-constructor)
  [[gnu::always_inline]] Values(const Arguments::Operand& operand)
      : data(operand.data), is_narrow(operand.type == ElementType::bf16) {}

  LEARNER_KERNEL explicit operator bool() const { return data != nullptr; }
  LEARNER_KERNEL Values operator+(Index more) const {
    Values moved = *this;
    moved.position += more;
    return moved;
  }

  Void* data = nullptr;
  Index position = 0;
  bool is_narrow = false;
};

using In = Values<const void>;
using Out = Values<void>;

template <class V>
LEARNER_KERNEL V load(In from) {
  if (from.is_narrow) return load<V>(static_cast<const Bf16*>(from.data) + from.position);
  return load<V>(static_cast<const float*>(from.data) + from.position);
}

template <class V>
LEARNER_KERNEL void store(Out to, V value) {
  if (to.is_narrow) return store(static_cast<Bf16*>(to.data) + to.position, value);
  store(static_cast<float*>(to.data) + to.position, value);
}

// A matrix that may be some columns of a wider one.
template <class Pointer>
struct Rows {
  [[gnu::always_inline]] Rows(const Arguments::Operand& operand, Index columns)
      : values(operand), stride(operand.row_stride > 0 ? operand.row_stride : columns) {}

  LEARNER_KERNEL explicit operator bool() const { return static_cast<bool>(values); }
  LEARNER_KERNEL Pointer at(Index row, Index column) const {
    return values + (row * stride + column);
  }

  Pointer values;
  Index stride;
};

}  // namespace learner::ops
