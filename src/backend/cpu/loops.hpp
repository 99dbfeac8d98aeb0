#pragma once

// The CPU's loops for the functors of compiler/ops/loops.hpp. This header is compiled once for each
// instruction set, under the rule of backend/cpu/width.hpp.

#include "backend/cpu/threads.hpp"
#include "backend/cpu/width.hpp"
#include "compiler/ops/usual_operands.hpp"

namespace learner::backend::cpu {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

using ops::load;
using ops::store;

// Calls visit(V, i) over [begin, end), with the widest V that fits and that is at most `Width`.
template <int Width, class Visit>
void across(Index begin, Index end, const Visit& visit) {
  if constexpr (Width < 4) {
    for (; begin < end; ++begin) visit(0.0F, begin);
  } else {
    for (; begin + Width <= end; begin += Width) visit(ops::Vector<float, Width>{}, begin);
    across<Width / 2>(begin, end, visit);
  }
}

template <class F, class... Indices>
constexpr int kWidthFor = ops::kTakesLanes<F, Indices...> ? kWidth : 1;

// Reduces all lanes of the given values to one value.
template <class Combine>
class Fold {
 public:
  explicit Fold(float start) : lanes_(ops::splat<Lanes>(start)), scalar_(start) {}

  template <class V>
  void add(V value) {
    if constexpr (ops::kLanes<V> == kWidth) {
      lanes_ = Combine{}(lanes_, value);
    } else if constexpr (ops::kLanes<V> == 1) {
      scalar_ = Combine{}(scalar_, value);
    } else {
      for (int lane = 0; lane < ops::kLanes<V>; ++lane) scalar_ = Combine{}(scalar_, value[lane]);
    }
  }

  float result() const {
    float folded = scalar_;
    for (int lane = 0; lane < kWidth; ++lane) folded = Combine{}(folded, lanes_[lane]);
    return folded;
  }

 private:
  using Lanes = ops::Vector<float, kWidth>;
  Lanes lanes_;
  float scalar_;
};

struct Plus {
  template <class V>
  V operator()(V a, V b) const {
    return a + b;
  }
};

struct Larger {
  template <class V>
  V operator()(V a, V b) const {
    return ops::select(b > a, b, a);
  }
};

struct Sum : Fold<Plus> {
  Sum() : Fold(0) {}
};

// One thread walks a whole row.
struct Team {
  static bool leads() { return true; }
  static void sync() {}

  template <class G>
  void each(const G& visit) const {
    across<kWidth>(0, columns, visit);
  }
  template <class G>
  float sum(const G& term) const {
    return fold(Sum(), term);
  }
  template <class G>
  float max(const G& term) const {
    return fold(Fold<Larger>(-FLT_MAX), term);
  }
  template <class Holds>
  Index find(const Holds& holds) const {
    Index column = 0;
    while (column < columns && !holds(column)) ++column;
    return column;
  }
  template <class EntryAt>
  Index rank(ops::Ranked* into, Index most, const EntryAt& entry_at) const {
    Index size = 0;
    for (Index column = 0; column < columns; ++column) {
      if (const ops::Ranked entry = entry_at(column); entry.takes_part()) into[size++] = entry;
    }
    return sort_first(into, size, most);
  }
  template <class Folder, class G>
  float fold(Folder folder, const G& term) const {
    each([&](auto lanes, Index column) { folder.add(term(lanes, column)); });
    return folder.result();
  }

  Index columns;
};

// A function of its own, whose copy of the functor can live in registers.
template <class Assumed, class F, class Loop>
[[gnu::noinline, gnu::flatten]] void loop_assuming(const F& given, const Loop& given_loop,
                                                   Index first, Index end) {
  F f = given;
  const Loop loop = given_loop;
  Assumed::apply(f);
  loop(f, first, end);
}

// Only processors with AVX-512 train in bf16.
using UsualTypes =
    std::conditional_t<kInstructions == InstructionSet::avx512,
                       ops::TypeList<compiler::ElementType::f32, compiler::ElementType::bf16>,
                       ops::TypeList<compiler::ElementType::f32>>;

// Calls loop(f, first, end), in a version that was compiled for f's operands if they are usual. The
// compiler moves the branches out of a flat loop by itself.
template <class F, class Loop>
void loop_over(F f, const Loop& loop, Index first, Index end) {
  if constexpr (ops::HasUsualOperands<F> && !std::is_invocable_v<const F&, float, Index> &&
                kInstructions != InstructionSet::baseline) {
    ops::OperandSurvey survey;
    f.visit_operands(survey);
    if (ops::launch_as_surveyed<F>(survey, UsualTypes{}, [&]<class Assumed>(Assumed) {
          loop_assuming<Assumed>(f, loop, first, end);
        })) {
      return;
    }
  }
  loop_assuming<ops::AssumingNothing>(f, loop, first, end);
}

class Loops {
 public:
  static constexpr bool kHasPacks = false;

  Loops(std::byte* scratch, const Portion* portion)
      : partials_(reinterpret_cast<float*>(scratch)), portion_(portion) {}

  template <class F>
  void map(Index count, const F& f) const {
    // With fixed blocks, each value gets the same vector type V on any number of threads.
    static constexpr Index kBlock = 1024;
    const auto loop = [](const F& own, Index first, Index end) {
      across<kWidthFor<F, Index>>(first, end, [&]<class V>(V, Index i) { ops::call<V>(own, i); });
    };
    if (portion_ != nullptr) return loop_over_portion(f, loop, count);
    parallel_ranges(divide_up(count, kBlock), count, [&](Index first, Index end) {
      loop_over(f, loop, std::min(count, first * kBlock), std::min(count, end * kBlock));
    });
  }

  template <class F>
  void map(Index rows, Index columns, const F& f) const {
    const auto loop = [columns](const F& own, Index first, Index end) {
      for (Index row = first; row < end; ++row) {
        if constexpr (ops::Locates<F>) {
          across<kWidth>(0, columns, [&, place = own.locate(row)]<class V>(V, Index column) {
            own(ops::column_values<V>(own, column), place, column);
          });
        } else {
          across<kWidthFor<F, Index, Index>>(
              0, columns, [&]<class V>(V, Index column) { ops::call<V>(own, row, column); });
        }
      }
    };
    if (portion_ != nullptr) return loop_over_portion(f, loop, rows);
    parallel_ranges(rows, rows * columns,
                    [&](Index first, Index end) { loop_over(f, loop, first, end); });
  }

  template <class PartAt>
  void map_parts(Index count, const PartAt& part_at) const {
    for (Index i = 0; i < count; ++i) {
      if (const auto part = part_at(i); part.rows > 0) map(part.rows, part.columns, part.functor);
    }
  }

  template <class F>
  void for_rows(Index rows, Index columns, const F& f) const {
    const auto loop = [columns](const F& own, Index first, Index end) {
      for (Index row = first; row < end; ++row) own(Team{columns}, row);
    };
    if (portion_ != nullptr) return loop_over_portion(f, loop, rows);
    parallel_ranges(rows, rows * columns,
                    [&](Index first, Index end) { loop_over(f, loop, first, end); });
  }

  template <class F>
  void reduce_all(Index count, const F& f) const {
    const Index blocks = ops::full_reduction_blocks(count);
    float* partials = partials_;
    parallel_for(blocks, count, [=](Index block) {
      Sum sums[F::kSums];
      across<kWidthFor<F, Index>>(count * block / blocks, count * (block + 1) / blocks,
                                  [&]<class V>(V, Index i) {
                                    const auto terms = ops::call<V>(f, i);
                                    for (int k = 0; k < F::kSums; ++k) sums[k].add(terms[k]);
                                  });
      for (int k = 0; k < F::kSums; ++k) partials[block * F::kSums + k] = sums[k].result();
    });
    ops::Sums<double, F::kSums> totals{};
    for (Index i = 0; i < blocks * F::kSums; ++i) totals.values[i % F::kSums] += partials[i];
    f.finish(totals);
  }

  template <class F>
  void reduce_columns(Index rows, Index columns, const F& f) const {
    const Index blocks = ops::column_reduction_blocks(rows);
    // Its rows lie in one block.
    const auto loop = [=, partials = partials_](const F& own, Index first, Index end) {
      const Index block = ((first + 1) * blocks - 1) / rows;
      float* sums = partials + block * F::kSums * columns;
      if (first == rows * block / blocks) std::memset(sums, 0, F::kSums * columns * sizeof(float));
      for (; first < end; first += kRowsSummedAtOnce)
        add_rows(own, first, std::min(first + kRowsSummedAtOnce, end), columns, sums);
    };
    if (portion_ == nullptr) {
      parallel_for(blocks, rows * columns, [&](Index block) {
        loop_over(f, loop, rows * block / blocks, rows * (block + 1) / blocks);
      });
    } else if (portion_->first < portion_->end) {
      return loop_over_portion(f, loop, rows);
    }
    finish_columns(blocks, columns, f);
  }

 private:
  template <class F, class Loop>
  void loop_over_portion(const F& f, const Loop& loop, Index count) const {
    const Index each = count / portion_->rows;
    loop_over(f, loop, portion_->first * each, portion_->end * each);
  }

  template <class F>
  static void add_rows(const F& f, Index first, Index end, Index columns, float* sums) {
    across<kWidthFor<F, Index, Index>>(0, columns, [&]<class V>(V, Index column) {
      const auto values = ops::column_values<V>(f, column);
      ops::Sums<V, F::kSums> terms{};
      for (Index row = first; row < end; ++row) {
        const auto more = ops::call_with(f, values, row, column);
        for (int k = 0; k < F::kSums; ++k) terms[k] += more[k];
      }
      for (int k = 0; k < F::kSums; ++k) {
        store(sums + k * columns + column, load<V>(sums + k * columns + column) + terms[k]);
      }
    });
  }

  template <class F>
  void finish_columns(Index blocks, Index columns, const F& f) const {
    static constexpr Index kTile = 32;
    const float* partials = partials_;
    parallel_for(divide_up(columns, kTile), blocks * columns, [=](Index tile) {
      const Index width = std::min(kTile, columns - tile * kTile);
      double totals[F::kSums][kTile] = {};
      for (Index line = 0; line < blocks * F::kSums; ++line) {
        const float* partial = partials + line * columns + tile * kTile;
        for (Index i = 0; i < width; ++i) totals[line % F::kSums][i] += partial[i];
      }
      for (Index i = 0; i < width; ++i) {
        ops::Sums<double, F::kSums> sums{};
        for (int k = 0; k < F::kSums; ++k) sums[k] = totals[k][i];
        f.finish(tile * kTile + i, sums);
      }
    });
  }

  float* partials_;
  const Portion* portion_;
};

template <class Kind>
[[gnu::flatten]] void run_functors(const compiler::Op& op, const compiler::Arguments& arguments,
                                   const Portion* portion) {
  static_cast<const Kind&>(op).run(Loops(arguments.scratch, portion), arguments);
}

// This runs at start-up on any processor, so it must only pass pointers on.
template <class... Kinds>
bool add_kernels(ops::KernelList<Kinds...> /*list*/) {
  (add_functors(kInstructions, typeid(Kinds), run_functors<Kinds>), ...);
  return true;
}

}  // namespace
}  // namespace learner::backend::cpu
