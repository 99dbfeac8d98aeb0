#pragma once

#include <string>
#include <vector>

#include "runs/records.hpp"

namespace learner::runs {

// A line for each class that has samples.
std::vector<std::string> class_lines(const Confusion& confusion);

// A row for each label, and a column for each prediction.
std::string confusion_csv(const Confusion& confusion);

// Accuracies, and the matrix or, for many classes, its largest entries.
std::string confusion_html(const Confusion& confusion);

}  // namespace learner::runs
