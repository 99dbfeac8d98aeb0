#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/shape.hpp"
#include "base/text.hpp"
#include "caffe/format/net_spec.hpp"
#include "data/sources/source.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::train::selftest {

// Values in Caffe's order and in double precision.
struct Array {
  Array() = default;
  explicit Array(Shape shape) : shape(std::move(shape)), values(element_count(this->shape)) {}

  double& operator[](const Shape& position) { return values[offset(position)]; }
  double operator[](const Shape& position) const { return values[offset(position)]; }

  Index offset(const Shape& position) const {
    Index flat = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      flat = flat * shape[axis] + position[axis];
    return flat;
  }

  bool contains(const Shape& position) const {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (position[axis] < 0 || position[axis] >= shape[axis]) return false;
    }
    return true;
  }

  Shape shape;
  std::vector<double> values;
};

// Visits every position of a shape, in Caffe's order.
template <class Visit>
void for_positions(const Shape& shape, Visit visit) {
  Shape position(shape.size());
  for (Index left = element_count(shape); left > 0; --left) {
    visit(std::as_const(position));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

// The array whose value at each position is `value(position)`.
template <class Value>
Array tabulate(const Shape& shape, Value value) {
  Array array(shape);
  auto next = array.values.begin();
  for_positions(shape, [&](const Shape& position) { *next++ = value(position); });
  return array;
}

inline Shape with_axis(Shape position, std::size_t axis, Index value) {
  position[axis] = value;
  return position;
}

// Each layer's forward pass computed directly from its definition, slowly and in double precision.
// It shares no arithmetic with the ops, apart from the random numbers, which have no other
// definition.

using Arrays = std::vector<Array>;

// One layer's view of the first pass of a run.
struct ReferenceCall {
  const caffe::LayerParameter& param() const { return spec.param; }

  const caffe::LayerSpec& spec;
  const Arrays& bottoms;
  Arrays& blobs;  // BatchNorm updates its own.
  std::uint64_t seed;
  const data::Source& source;
};

// Gives at least as many tops as the layer has.
using ReferenceLayer = Arrays (*)(const ReferenceCall&);

// By layer type.
using ReferenceLayers = std::map<std::string, ReferenceLayer>;
const ReferenceLayers& reference_layers();
// Sources are not in that table, because all of them put their records into their tops in one way.
ReferenceLayer reference_of(const caffe::LayerType& type);

// The groups of references that have their own files.
ReferenceLayers window_references();
ReferenceLayers activation_references();
ReferenceLayers shape_references();
ReferenceLayers spatial_references();
ReferenceLayers detection_references();
ReferenceLayers loss_references();
ReferenceLayers recurrent_references();
ReferenceLayers fork_references();
ReferenceLayers transformer_references();

inline Array scalar(double value) {
  return tabulate({}, [&](const Shape&) { return value; });
}

inline Array reshaped(Array array, Shape shape) {
  array.shape = std::move(shape);
  return array;
}

// For the files that list cases.

// On any instruction set, 29 channels use a full vector, each shorter vector and a scalar.
inline const Shape kImage{2, 29, 5, 4};

// `bottoms` and `tops` are names with spaces between them.
inline std::string layer(const std::string& type, const std::string& bottoms,
                         const std::string& tops, const std::string& rest = "") {
  std::string text = fmt::format("type: '{}' {}", type, rest);
  for (const std::string& name : split(bottoms, ' ')) text += fmt::format(" bottom: '{}'", name);
  for (const std::string& name : split(tops, ' ')) text += fmt::format(" top: '{}'", name);
  return text;
}

// One layer from "a" to "y".
inline Case single(const std::string& type, const Shape& shape, const std::string& field,
                   const std::string& settings) {
  return {
      fmt::format("{} of {} {{ {} }}", type, to_string(shape), settings),
      {shape},
      {layer(type, "a", "y", field.empty() ? "" : fmt::format("{} {{ {} }}", field, settings))}};
}

inline Case with_labels(const std::string& type, const Shape& scores, const Shape& labels,
                        const std::string& tops, const std::string& settings) {
  return {fmt::format("{} of {} {{ {} }}", type, to_string(scores), settings),
          {scores},
          {layer(type, "a labels", tops, settings)},
          labels};
}

// Inputs start in Caffe's order. This passes one on unchanged, but stored channels-last.
inline std::string to_channels_last(const std::string& name) {
  return layer("Pooling", name, name, "pooling_param { pool: AVE kernel_size: 1 }");
}

// "flags" are 1 where "labels" are above 0.
inline std::string flags_of_labels() { return layer("Threshold", "labels", "flags"); }

// Each is defined beside the references of its layers.
std::vector<Case> activation_cases();
std::vector<Case> shape_cases();
std::vector<Case> spatial_cases();
std::vector<Case> detection_cases();
std::vector<Case> loss_cases();
std::vector<Case> recurrent_cases();
std::vector<Case> fork_cases();
std::vector<Case> transformer_cases();

}  // namespace learner::train::selftest
