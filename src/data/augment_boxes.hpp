#pragma once

#include "data/annotations.hpp"
#include "data/augment.hpp"

namespace learner {

// As `augment`. It adds AnnotatedData's two fields to `values`, for the batch's `row`.
SampleWindow augment_with_boxes(const Picture& picture, const Annotations& annotations,
                                const Transform& transform, const Random& random, Index row,
                                const Pixels& out, std::vector<float>& values);

}  // namespace learner
