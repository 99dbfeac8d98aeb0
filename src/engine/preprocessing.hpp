#pragma once

#include <optional>

#include "caffe/format/snapshot_files.hpp"
#include "data/sources/source.hpp"
#include "engine/model.hpp"
#include "weights.pb.h"

namespace learner::engine {

// How image files were converted to the records of `source`, and their classes, without a
// transform. Empty unless the records are 8-bit images.
std::optional<wire::Preprocessing> preprocessing_of(const data::Source& source);

// The metadata that is stored with a model's weights: the preprocessing of the first test net with
// images, or else of the training net, and the training net's classes and words. All ranks must
// call it.
wire::WeightsFile notes_of(const Model& model);

// Later files take precedence, as they do for the weights.
data::StoredNames stored_names(const std::vector<caffe::Weights>& files);

// The stored names that still apply when `net` is fine-tuned: the classes if it has all the files'
// layers, and the words if it has one of their Embed layers.
data::StoredNames names_for_finetuning(const std::vector<caffe::Weights>& files,
                                       const caffe::NetSpec& net);

}  // namespace learner::engine
