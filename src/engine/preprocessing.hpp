#pragma once

#include <optional>

#include "caffe/format/snapshot_files.hpp"
#include "data/sources/source.hpp"
#include "engine/model.hpp"
#include "weights.pb.h"

namespace learner::engine {

// How image files became the records of `source`, and their classes; without a transform. None
// unless the records are images of bytes.
std::optional<wire::Preprocessing> preprocessing_of(const data::Source& source);

// What a model's weights carry: how the first test net with images prepares them, or else the
// training net, and the training net's classes and words. All ranks must call it.
wire::WeightsFile notes_of(const Model& model);

// Of later files first, as with their weights.
data::StoredNames stored_names(const std::vector<caffe::Weights>& files);

// Those that hold for further training of `net`: the classes if it has all the files' layers, and
// the words if it has one of their Embed layers.
data::StoredNames names_for_finetuning(const std::vector<caffe::Weights>& files,
                                       const caffe::NetSpec& net);

}  // namespace learner::engine
