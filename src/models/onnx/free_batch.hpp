#pragma once

#include <optional>

#include "models/onnx/draft.hpp"

namespace learner::onnx_writer {

// From one net at two batches, the graph for any batch. There is none if they differ in more than
// the first axis of their inputs, outputs and Reshapes: samples would mix.
std::optional<Draft> free_batch(Draft one, Draft other);

}  // namespace learner::onnx_writer
