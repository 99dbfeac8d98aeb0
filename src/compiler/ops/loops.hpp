#pragma once

// A functor op has a member `run(launch, arguments)`, which hands functors to a device's launcher:
//
//   launch.map(count, f)                     f(V, i) for each i
//   launch.map(rows, columns, f)             f(V, row, column) for each pair
//   launch.reduce_all(count, f)              adds up f(V, i), then calls f.finish(sums)
//   launch.reduce_columns(rows, columns, f)  adds up f(V, row, column) over the rows, then calls
//                                            f.finish(column, sums) for each column
//   launch.for_rows(rows, columns, f)        f(team, row), where `team` walks the row's columns:
//                                            team.each(g), team.sum(g) and team.max(g) call
//                                            g(V, column), and team.leads() is true for one member
//
// For a row of its own length, a functor makes a `Team{length}`. A functor that takes no V gets one
// column at a time. Reductions add in an order that depends only on the sizes, and keep their
// partial sums in the op's scratch memory.
//
// If a mapped functor has `locate(row)`, it gets that result in place of the row, and a CPU
// computes it once for all the columns.
//
// A functor of rows and columns on which much time is spent lists its `kUsualOperands`, for each of
// which a device has a kernel with no branches; usual_operands.hpp explains them.
//
// A header lists its functor ops as `<header>_kernels`, and the build compiles that list for each
// device and instruction set.

#include <algorithm>

#include "compiler/ops/values.hpp"

namespace learner::compiler {
class Graph;
}

namespace learner::compiler::ops {

template <class... Kinds>
struct KernelList {};

// Which of the operands that a functor's `visit_operands` names are present: + for present, and -
// for absent.
struct Presence {
  // NOLINTNEXTLINE(google-explicit-constructor)
  consteval Presence(const char* signs) {
    for (int i = 0; signs[i] != '\0'; ++i) bits |= signs[i] == '+' ? 1U << i : 0;
  }
  unsigned bits = 0;
};

template <class V, int N>
struct Sums {
  LEARNER_KERNEL V& operator[](int index) { return values[index]; }
  LEARNER_KERNEL const V& operator[](int index) const { return values[index]; }
  V values[N];
};

template <class F>
concept Locates = requires(const F& functor) {
  functor.locate(Index{});
};

template <class F, class... Indices>
constexpr bool kTakesLanes = Locates<F> || std::is_invocable_v<const F&, float, Indices...>;

template <class V, class F, class... Indices>
LEARNER_KERNEL auto call(const F& functor, Indices... indices) {
  if constexpr (Locates<F>) {
    const Index pair[]{indices...};
    return functor(V{}, functor.locate(pair[0]), pair[1]);
  } else if constexpr (kTakesLanes<F, Indices...>) {
    return functor(V{}, indices...);
  } else {
    return functor(indices...);
  }
}

// The `by_rows` of a loop over `count` values. A CPU computes fewer than four values one by one,
// with library functions that round differently, so no part may leave such a rest.
constexpr Index flat_rows(Index count) { return count % 4 == 0 ? count / 4 : 0; }

// The blocks of rows, or of values, that are summed separately: enough to fill a GPU, and short
// enough to be summed in single precision.
constexpr Index column_reduction_blocks(Index rows) { return std::clamp<Index>(rows / 64, 1, 512); }
constexpr Index full_reduction_blocks(Index count) {
  return std::clamp<Index>(count / 8192, 1, 1024);
}

constexpr std::size_t column_reduction_scratch(Index rows, Index columns, int sums) {
  return column_reduction_blocks(rows) * columns * sums * sizeof(float);
}
constexpr std::size_t full_reduction_scratch(Index count, int sums) {
  return full_reduction_blocks(count) * sums * sizeof(float);
}

}  // namespace learner::compiler::ops
