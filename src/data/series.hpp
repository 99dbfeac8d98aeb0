#pragma once

#include <caffe.pb.h>
#include <learner.pb.h>

#include "base/files.hpp"

namespace learner {

// It holds only the columns that the layer reads, and never the whole file. `trained` is as for
// find_layout.
wire::Series read_series(const Path& file, const caffe::CSVDataParameter& param,
                         const std::vector<std::string>& trained);

}  // namespace learner
