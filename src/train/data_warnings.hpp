#pragma once

#include "train/model.hpp"

namespace learner {

// Logs what in the data of a job would let it run, and learn little.
void warn_of_data(const Model& model);

}  // namespace learner
