#pragma once

#include <stdexcept>

namespace learner {

// Anything that a user's files, a caller or the machine can cause. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace learner
