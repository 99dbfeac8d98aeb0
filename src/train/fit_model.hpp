#pragma once

#include <deque>

#include "train/model.hpp"
#include "train/slicer.hpp"

namespace learner {

// Compiles a model's nets, each from its slicer, and does no more than it must to fit them into
// the budget: first it slices their batches, and then the training net recomputes and offloads.
void fit_model(Model& model, std::deque<Slicer>& slicers, const Target& target,
               const CompileOptions& options);

}  // namespace learner
