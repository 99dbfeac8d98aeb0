#pragma once

#include <optional>

#include "caffe/format/snapshot_files.hpp"
#include "caffe/format/transform.hpp"
#include "data/sources/open_source.hpp"

namespace learner::engine {

// What the user says of the preprocessing. It wins over what the net and the weights say.
struct GivenPreprocessing {
  std::vector<float> mean_values = {};
  std::optional<caffe::Blob> mean_image = {};
  std::optional<float> scale = {};
  std::optional<bool> is_rgb = {};
  // What files are resized to, before any crop: both sides, or only the shorter one.
  std::optional<caffe::Size> size = {};
  std::optional<Index> shorter_side = {};
  bool keeps_sizes = false;  // They are not resized at all.
};

// How image files are to become the top of `input`, which is an Input or a data layer.
// `open_source` opens a data layer's own records, which are asked only if the weights say nothing.
wire::Preprocessing choose_preprocessing(const caffe::LayerSpec& input,
                                         const std::optional<wire::Preprocessing>& of_weights,
                                         const GivenPreprocessing& given,
                                         const data::OpenSource& open_source);

caffe::Transform transform_of(const wire::Preprocessing& preprocessing);

// Whether an image keeps a size of its own until the transform, and is not brought to the first
// record's.
bool keeps_sizes(const wire::Preprocessing& preprocessing);

// Whether it keeps it to the end, so that the net is reshaped for each image.
bool keeps_own_sizes(const wire::Preprocessing& preprocessing);

// "BGR; resized to 256x256; the middle 227x227; minus a mean image; times 1".
std::string describe(const wire::Preprocessing& preprocessing);

}  // namespace learner::engine
