#pragma once

#include <learner.pb.h>

#include <string>

#include "data/class_names.hpp"

namespace learner {

// What our tools say of a database beside its records. It stands in files beside data.mdb, and
// again behind that file's last page, where LMDB does not look.

constexpr const char* kInfoFile = "info.prototxt";
constexpr const char* kLabelsFile = "labels.txt";
constexpr const char* kSkippedFile = "skipped.txt";

// The content of kInfoFile, with its format version.
std::string info_text(wire::DatabaseInfo info);
// What goes behind the last page.
std::string trailer_bytes(const wire::DatabaseInfo& info, const ClassNames& classes);

// `file` is the one that marks the database. Both are empty for one from elsewhere.
wire::DatabaseInfo stored_info(const Path& file);
// The user may edit kLabelsFile, so that wins.
ClassNames stored_classes(const Path& file);

}  // namespace learner
