#pragma once

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// The rows of an HDF5Data layer's files, with one field for each top. Its list is the job's, and
// the files are this host's.
std::shared_ptr<const Source> open_hdf5_files(const LayerSpec& layer);

}  // namespace learner
