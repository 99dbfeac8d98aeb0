#pragma once

#include <string>
#include <vector>

namespace learner::fuzz {

// A reader of users' bytes. It may throw Error for any of them, and must do nothing worse.
struct Target {
  std::string name;
  void (*read)(const std::string& bytes);
  std::vector<std::string> (*seeds)();  // Inputs that it takes.
};

const std::vector<Target>& targets();

// Small models, each with one op.
std::vector<std::string> onnx_seeds();

}  // namespace learner::fuzz
