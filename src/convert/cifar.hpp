#pragma once

#include "base/files.hpp"

namespace learner {

// Writes CIFAR-10's binary version as cifar10_train_lmdb and cifar10_test_lmdb in `folder`. `input`
// is its folder, whose files may be gzipped, or its archive. As with Caffe, the records keep
// CIFAR's order of channels, which is R, G, B.
void convert_cifar(const std::string& input, const Path& folder, bool overwrites);

}  // namespace learner
