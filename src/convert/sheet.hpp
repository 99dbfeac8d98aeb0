#pragma once

#include "data/class_names.hpp"
#include "data/database.hpp"

namespace learner {

// A PNG of records from all over the database, each above its label and the end of its key.
std::string draw_sheet(const Database& database, const ClassNames& classes);

}  // namespace learner
