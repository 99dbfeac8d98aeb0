#pragma once

#include "train/model.hpp"

namespace learner {

// The largest batch of one of the recipe's nets, up to `most`, with which all of them fit its
// budget. 0 if there is none. With `caps_others`, no other net has a larger one.
Index largest_batch(const ModelRecipe& recipe, std::size_t net, Index most = INT32_MAX,
                    bool caps_others = false);

// Says what a model that does not fit needs, what takes the most, and what would fit.
[[noreturn]] void refuse_for_memory(const Model& model, const ModelRecipe& recipe);

}  // namespace learner
