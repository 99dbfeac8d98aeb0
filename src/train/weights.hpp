#pragma once

#include <vector>

#include "train/session.hpp"

namespace learner {

// Sets every parameter: from the last of `files` that has a layer of its layer's name, or else from
// its filler. Returns the names of the layers that were filled.
std::vector<std::string> initialise_weights(Session& session, const std::vector<Path>& files);

// Writes the first net as a .caffemodel.
void save_weights(const Session& session, const Path& file);

// Throws if that file would exceed the format's limit.
void check_weights_fit_format(const Model& model);

}  // namespace learner
