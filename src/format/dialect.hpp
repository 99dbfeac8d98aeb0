#pragma once

// Forks reuse each other's field numbers, so the schema gives each fork a range of its own.

#include <optional>
#include <set>
#include <string>

#include "format/net_spec.hpp"
#include "format/weights_file.hpp"

namespace learner {

// The name of a field that is written out anywhere in `message`, and that marks its file as one for
// NVIDIA's Caffe. Those that our manual offers for any file do not.
std::optional<std::string> find_nvidia_field(const google::protobuf::Message& message);

// The names of those written out anywhere in `message` that change no result, or only its rounding.
std::set<std::string> fields_without_effect(const google::protobuf::Message& message);

// Rewrites the forks' other spellings as the fields that the layers read.
void translate_forks(NetSpec& net);

// NVIDIA's snapshots hold a blob as bytes of 16, 32 or 64-bit floats.
std::vector<float> raw_values(const caffe::BlobProto& proto);

// In NVIDIA's old files, BatchNorm's scale and bias come before its statistics.
void reorder_old_batch_norm(std::vector<Blob>& blobs);

// Intel's Caffe saves a Scale's blobs behind those of the BatchNorm before it. This gives them back
// to the Scale, wherever `layers` has such a pair.
void unfold_scales(std::vector<LayerBlobs>& stored, const std::vector<const LayerSpec*>& layers);

}  // namespace learner
