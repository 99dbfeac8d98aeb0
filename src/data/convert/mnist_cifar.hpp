#pragma once

#include "base/files.hpp"
#include "base/shape.hpp"

namespace learner::data {

// Writes a pair of IDX files, plain or gzipped, as an LMDB. Returns the number of records.
Index convert_mnist(const Path& images, const Path& labels, const Path& database, bool overwrites);

// Writes CIFAR-10's binary version as cifar10_train_lmdb and cifar10_test_lmdb in `folder`. `input`
// is its folder, whose files may be gzipped, or its archive. As with Caffe, the records keep
// CIFAR's order of channels, which is R, G, B.
void convert_cifar(const std::string& input, const Path& folder, bool overwrites);

}  // namespace learner::data
