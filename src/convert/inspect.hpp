#pragma once

#include <string>

#include "data/class_names.hpp"
#include "data/database.hpp"

namespace learner {

struct Inspection {
  std::string report;
  Index damaged;
};

// Reads and decodes every record.
Inspection inspect(const Database& database, const ClassNames& classes, int threads);

// "3 (cat)", or "3" if the class has no name.
std::string label_text(int label, const ClassNames& classes);

}  // namespace learner
