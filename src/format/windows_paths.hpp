#pragma once

#include <string>

namespace learner {

// Prototxt in which the fields that name files have slashes for their backslashes, single or
// doubled. Protobuf would refuse "C:\data", and find a tab in "data\train".
std::string with_forward_slashes(const std::string& text);

}  // namespace learner
