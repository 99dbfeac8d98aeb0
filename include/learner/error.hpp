#pragma once

#include <stdexcept>

namespace learner {

// An error caused by a user's files, a caller or the machine. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace learner
