#pragma once

#include "data/source.hpp"
#include "format/blobs.hpp"

namespace learner {

// The mean of all records, which must have one shape.
Blob compute_mean(const Source& source);

}  // namespace learner
