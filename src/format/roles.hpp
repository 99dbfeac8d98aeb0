#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"

namespace learner {

// The kinds of file that users mix up.
enum class Role { net, solver, weights, solver_state, blob };

// "a .caffemodel".
std::string name_of(Role role);

// For a file that could not be read in its role. Throws if it has another, or is a Git LFS pointer.
void refuse_other_role(const std::string& bytes, const Path& file, std::optional<Role> wanted);

}  // namespace learner
