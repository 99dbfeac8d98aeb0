#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "caffe/layers/net_graph.hpp"
#include "data/sources/open_source.hpp"
#include "engine/model.hpp"

namespace learner {

// Builds a net for its whole batch, or for one of several equal slices of it.
class BatchSplitter {
 public:
  static constexpr Index kMostSplitBatch = Index{1} << 20;

  // Adds the net's parameters to `table`. Without `may_split`, there is only the whole batch.
  BatchSplitter(NetSpec spec, OpenSource open_source, ParameterTable& table, const NetGraph* owner,
                bool may_split);

  // More than one if a blob of the whole batch would be above the limit of its size.
  int fewest() const { return fewest_; }
  // The numbers of slices that give the whole batch's result, ascending from `fewest`.
  const std::vector<int>& counts();
  // Why there is only one of those. Known after `counts`.
  const std::string& obstacle() const { return obstacle_; }

  // Its tops have the shapes of the whole batch.
  NetGraph net(int micro_batches);
  const std::vector<std::shared_ptr<const Source>>& sources() const { return sources_; }

 private:
  NetGraph build(Index batch, ParameterTable& table);
  // The divisors of the batch that also divide that of every data layer.
  std::vector<int> divisors() const;
  bool split_for_blob_limit(ParameterTable& table);
  // Compares the coarsest slice with the net at another batch.
  std::optional<std::string> find_obstacle(Index batch);

  const NetSpec spec_;
  const OpenSource open_source_;
  const ParameterTable earlier_parameters_;
  const NetGraph* const owner_;
  const bool may_split_;
  const Index batch_ = batch_size(spec_);
  std::vector<std::shared_ptr<const Source>> sources_;
  int fewest_ = 1;
  NetGraph coarsest_;
  std::vector<Shape> parameter_shapes_;
  std::vector<bool> has_samples_;  // For each top.
  std::vector<int> counts_;
  std::string obstacle_;
};

// Compiles a model's nets, each from its slicer, and does no more than it must to fit them into
// the budget: first it slices their batches, and then the training net recomputes and offloads.
void fit_model(Model& model, std::deque<BatchSplitter>& splitters, const Target& target,
               const CompileOptions& options);

}  // namespace learner
