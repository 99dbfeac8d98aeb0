#pragma once

#include "data/annotations.hpp"
#include "data/augment.hpp"

namespace learner {

// Writes a view of the record's person to `out`, and adds KeypointData's three fields to `values`.
SampleWindow augment_person(const Picture& picture, const Annotations& annotations,
                            const Transform& transform, const Random& random, const Pixels& out,
                            std::vector<float>& values);

}  // namespace learner
