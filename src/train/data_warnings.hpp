#pragma once

#include "train/model.hpp"

namespace learner {

// Logs what in the data of a job would let it run, and learn little or test nothing.
void warn_of_data(const Model& model);

// Each conversion numbers the classes that it finds, unless it is told otherwise. `names` are those
// of training, and `origin` says where they are from.
void warn_of_other_numbering(const std::vector<std::string>& names, const std::string& origin,
                             const CompiledNet& tested);

}  // namespace learner
