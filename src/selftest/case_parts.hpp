#pragma once

// For the files that list cases.

#include <fmt/format.h>

#include "base/text.hpp"
#include "selftest/cases.hpp"

namespace learner::selftest {

// 29 channels are a full vector, each shorter one and a scalar on any instruction set.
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

// Each stands beside the references of its layers.
std::vector<Case> curve_cases();
std::vector<Case> shape_cases();
std::vector<Case> spatial_cases();
std::vector<Case> detection_cases();
std::vector<Case> loss_cases();
std::vector<Case> recurrent_cases();
std::vector<Case> fork_cases();

}  // namespace learner::selftest
