#pragma once

#include "caffe/format/solver_spec.hpp"
#include "caffe/layers/net_graph.hpp"
#include "engine/model.hpp"
#include "engine/replica.hpp"
#include "monitor/records.hpp"

namespace learner::monitor {

// A shared blob counts for the first layer that has it.
std::vector<LayerRow> layer_rows(const caffe::NetGraph& net, const compiler::ParameterTable& table);

// At most 20 lines. For a long net, it shows the first and last layers.
std::vector<std::string> short_net_table(const std::vector<LayerRow>& rows);

// Warns about data with which a job would run, but learn little.
void warn_of_data(const engine::Model& model);

// Logs what memory fitting did, if anything.
void log_memory_fitting(const engine::Replica& replica);
void warn_of_missed_share(const engine::Model& model);

// Logs what a training run is about to do. `samples` is how many it will have read when it ends.
void log_start(const engine::Replica& replica, const caffe::SolverSpec& solver, double samples);

}  // namespace learner::monitor
