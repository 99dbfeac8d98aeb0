#pragma once

#include <array>
#include <string>
#include <vector>

#include "caffe/format/net_spec.hpp"
#include "caffe/format/schema.hpp"

namespace learner::caffe {

// In the order of the old `solver_type`, and of ops::Descent::Method.
constexpr std::array<std::string_view, 7> kSolverTypes{"SGD",      "Nesterov", "AdaGrad", "RMSProp",
                                                       "AdaDelta", "Adam",     "AdamW"};

struct SolverSpec {
  caffe::SolverParameter param;  // Its `type` is one of kSolverTypes.
  Origin origin;
};

// Reads a solver and checks its values. `overrides` is solver text whose fields replace the file's.
SolverSpec read_solver(const Path& file, const std::string& overrides = "",
                       const JobFiles& files = {});

NetSpec train_net(const SolverSpec& solver);

// One net for each test_iter.
std::vector<NetSpec> test_nets(const SolverSpec& solver);

// The start of every snapshot's name.
std::string snapshot_prefix(const SolverSpec& solver);

}  // namespace learner::caffe
