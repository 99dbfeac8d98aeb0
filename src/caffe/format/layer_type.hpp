#pragma once

#include <string>
#include <vector>

#include "caffe.pb.h"

namespace learner {

// Throws if any of the layers needs something of Caffe or a fork that is known and not supported.
// The message starts with `where`, and lists all such things with what to do.
void refuse_unsupported(const std::vector<caffe::LayerParameter>& layers, const std::string& where);

}  // namespace learner
