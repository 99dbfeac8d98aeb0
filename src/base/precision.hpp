#pragma once

#include <array>
#include <cstddef>

namespace learner {

// Of the factors of convolutions and matrix products. Under bf16, activations are stored so too.
enum class Precision { fp32, tf32, bf16 };

constexpr std::array kPrecisionNames{"fp32", "tf32", "bf16"};

constexpr const char* name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}

}  // namespace learner
