#pragma once

#include "base/files.hpp"
#include "base/shape.hpp"

namespace learner {

// Writes a pair of IDX files, plain or gzipped, as an LMDB. Returns the number of records.
Index convert_mnist(const Path& images, const Path& labels, const Path& database, bool overwrites);

}  // namespace learner
