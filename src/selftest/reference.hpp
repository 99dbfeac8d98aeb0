#pragma once

// Each layer's forward pass as its definition reads, slowly and in double precision. It shares no
// arithmetic with the ops, apart from the random draws, which are a definition themselves.

#include <map>
#include <string>

#include "data/source.hpp"
#include "format/net_spec.hpp"
#include "selftest/array.hpp"

namespace learner::selftest {

using Arrays = std::vector<Array>;

// One layer's view of the first pass of a run.
struct ReferenceCall {
  const caffe::LayerParameter& param() const { return spec.param; }

  const LayerSpec& spec;
  const Arrays& bottoms;
  Arrays& blobs;  // BatchNorm updates its own.
  std::uint64_t seed;
  const Source& source;
};

// Gives at least as many tops as the layer has.
using ReferenceLayer = Arrays (*)(const ReferenceCall&);

// By layer type.
using ReferenceLayers = std::map<std::string, ReferenceLayer>;
const ReferenceLayers& reference_layers();

// Its parts that have files of their own.
ReferenceLayers window_references();
ReferenceLayers curve_references();
ReferenceLayers shape_references();
ReferenceLayers spatial_references();
ReferenceLayers detection_references();
ReferenceLayers loss_references();
ReferenceLayers recurrent_references();
ReferenceLayers fork_references();

inline Array scalar(double value) {
  return tabulate({}, [&](const Shape&) { return value; });
}

inline Array reshaped(Array array, Shape shape) {
  array.shape = std::move(shape);
  return array;
}

}  // namespace learner::selftest
