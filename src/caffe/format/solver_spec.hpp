#pragma once

#include <array>
#include <string>
#include <vector>

#include "caffe/format/net_spec.hpp"
#include "caffe/format/schema.hpp"

namespace learner::caffe {

// In the order of the old `solver_type`, and of ops::Descent::Method.
constexpr std::array<std::string_view, 8> kSolverTypes{"SGD",      "Nesterov", "AdaGrad", "RMSProp",
                                                       "AdaDelta", "Adam",     "AdamW",   "LAMB"};

struct SolverSpec {
  caffe::SolverParameter param;  // Its `type` is one of kSolverTypes.
  Origin origin;
};

// Reads a solver and checks its values. `overrides` is solver text whose fields replace the file's.
SolverSpec read_solver(const Path& file, const std::string& overrides = "",
                       const JobFiles& files = {});

NetSpec train_net(const SolverSpec& solver);

// Applies freeze_until and layer_decay to the training net.
void set_rate_factors(const SolverSpec& solver, NetSpec& net);
// The layer that freeze_until would name. It throws if there is none.
std::size_t last_layer_named(const NetSpec& net, const std::string& name);

// One net for each test_iter. Without that field, the nets that are tested on all their records.
std::vector<NetSpec> test_nets(const SolverSpec& solver);
// The test_iter of one of those, if it has one.
std::optional<int> test_batches(const caffe::SolverParameter& param, std::size_t test_net);

inline bool has_test_times(const caffe::SolverParameter& param) {
  return param.test_interval() > 0 || param.test_epochs() > 0;
}

// Whether the course of the training depends on the results of tests.
inline bool watches_tests(const caffe::SolverParameter& param) {
  return param.stop_patience() > 0 || param.lr_policy() == "plateau";
}

// The start of every snapshot's name.
std::string snapshot_prefix(const SolverSpec& solver);

}  // namespace learner::caffe
