#pragma once

#include <functional>

#include "comm/world.hpp"
#include "predict/box_table.hpp"
#include "predict/image_set.hpp"
#include "predict/recipe.hpp"
#include "train/budget.hpp"

namespace learner {

struct PredictOptions {
  std::vector<Weights> weights;
  GivenPreprocessing preprocessing = {};
  std::optional<ClassNames> classes = {};
  std::string blob = {};
  std::optional<int> top_k = {};
  std::optional<int> batch = {};
  MemoryWish memory = {};
  BoxWishes boxes = {};
};

// The ranks share the images. Rank 0 calls `write` with the CSV, in pieces and in order.
void predict_images(World& world, Device& device, const NetSpec& net, const ImageSet& set,
                    PredictOptions options, const std::function<void(const std::string&)>& write);

}  // namespace learner
