#pragma once

#include <optional>

#include "data/source.hpp"
#include "train/model.hpp"
#include "weights.pb.h"

namespace learner {

// How image files became the records of `source`, and their classes; without a transform. None
// unless the records are images of bytes.
std::optional<wire::Preprocessing> preprocessing_of(const Source& source);

// That of the first test net with images, or else of the training net. All ranks must call it.
std::optional<wire::Preprocessing> preprocessing_of(const Model& model);

}  // namespace learner
