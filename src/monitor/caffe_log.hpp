#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/runtime/step_result.hpp"
#include "compiler/graph/graph.hpp"

namespace learner::monitor::caffe_log {

// The log lines that keep Caffe's format, because users' scripts parse them. Those scripts take
// "Iteration N" and "lr = R" from any line, so no other line may contain them.

void solving(const std::string& net_name);

// `steps` were taken in `seconds` since the last such line.
void progress(int iteration, int steps, double seconds, int display, double loss);
void train_outputs(const std::vector<backend::OutputValues>& outputs);
void rate(int iteration, double rate);
void final_loss(int iteration, double loss);

void testing(int iteration, std::size_t net);
void test_loss(double loss);
void test_outputs(const std::vector<backend::OutputValues>& outputs);

// The results of the `test` command.
void scores(double loss, const std::vector<backend::OutputValues>& outputs);

// The results of the `time` command. Everything that is not forward, such as the update, counts as
// backward.
void times(double step_seconds, double forward_share, int steps);

void snapshotting_weights(const std::string& file, bool is_hdf5);
void snapshotting_state(const std::string& file, bool is_hdf5);

void stopped_early();
void done();

}  // namespace learner::monitor::caffe_log

namespace learner::monitor {

// debug_info's lines, in Caffe's format: the forward pass, and then backward.
void log_probes(const compiler::Graph& graph, const std::vector<backend::Magnitudes>& found);

}  // namespace learner::monitor
