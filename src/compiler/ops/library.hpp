#pragma once

#include <optional>
#include <variant>

#include "compiler/ops/collectives.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::compiler::ops {

// The ops that have no functor, because a library runs them. Each device has one overload for each
// of them, so a device that lacks one does not compile.
using LibraryOp = std::variant<const Convolution*, const PackFilters*, const MatMul*,
                               const Collective*, const Transfer*>;

template <std::size_t kIndex = 0>
std::optional<LibraryOp> as_library_op(const Op& op) {
  if constexpr (kIndex == std::variant_size_v<LibraryOp>) {
    return std::nullopt;
  } else {
    const auto* found = dynamic_cast<std::variant_alternative_t<kIndex, LibraryOp>>(&op);
    return found != nullptr ? LibraryOp(found) : as_library_op<kIndex + 1>(op);
  }
}

}  // namespace learner::compiler::ops
