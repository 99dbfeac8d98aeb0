#pragma once

// For code that is compiled once for each instruction set. All of it must be private to that
// compilation or inlined: the linker must never find two versions of one function. A test looks for
// such symbols. What runs at start-up runs on any processor, so it may only pass on pointers to
// constants.

#include "backend/cpu/functors.hpp"

namespace learner::backend::cpu {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

#if defined(__AVX512F__)
constexpr InstructionSet kInstructions = InstructionSet::avx512;
constexpr int kWidth = 16;
#elif defined(__AVX2__)
constexpr InstructionSet kInstructions = InstructionSet::avx2;
constexpr int kWidth = 8;
#else
constexpr InstructionSet kInstructions = InstructionSet::baseline;
constexpr int kWidth = 4;
#endif

}  // namespace
}  // namespace learner::backend::cpu
