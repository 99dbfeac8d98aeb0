#pragma once

#include "format/net_spec.hpp"

namespace learner {

// The same net or solver in today's syntax, for Caffe's upgrade tools.
caffe::NetParameter upgraded_net(const NetFile& file);
caffe::SolverParameter upgraded_solver(caffe::SolverParameter solver, const Origin& origin);

}  // namespace learner
