#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "caffe/layers/net_graph.hpp"
#include "data/sources/open_source.hpp"
#include "engine/model.hpp"

namespace learner::engine {

// The micro-batch counts that evenly divide the batch of the net and of each of its sources, in
// ascending order.
std::vector<int> micro_batch_counts(caffe::NetSpec net, Index batch);

// Builds a net for its whole batch, or for one of several equal micro-batches.
class BatchSplitter {
 public:
  static constexpr Index kMostSplitBatch = Index{1} << 20;

  // Adds the net's parameters to `table`. Without `may_split`, there is only the whole batch.
  BatchSplitter(caffe::NetSpec spec, data::OpenSource open_source, compiler::ParameterTable& table,
                const caffe::NetGraph* owner, bool may_split, caffe::NetRequest request = {});

  // More than one if a blob of the whole batch would exceed the size limit.
  int fewest() const { return fewest_; }
  // The numbers of micro-batches that give the whole batch's result, ascending from `fewest`.
  const std::vector<int>& counts();
  // Why `counts` has only one entry. It is set by `counts`.
  const std::string& obstacle() const { return obstacle_; }

  // The request for one micro-batch, when the batch is split into this many.
  caffe::NetRequest request(int micro_batches) const;
  // Its tops have the shapes of the whole batch.
  caffe::NetGraph net(int micro_batches);

  const std::vector<std::shared_ptr<const data::Source>>& sources() const { return sources_; }

 private:
  caffe::RecordFormat describe(const caffe::LayerSpec& layer, std::size_t index);
  caffe::NetGraph rebuild(Index batch);
  bool split_for_blob_limit(compiler::ParameterTable& table, const caffe::NetGraph* owner);
  // What keeps the net from running in micro-batches as small as `batch`.
  std::optional<std::string> find_obstacle(Index batch);

  const caffe::NetSpec spec_;
  const data::OpenSource open_source_;
  const bool may_split_;
  const caffe::NetRequest request_;
  const Index batch_ = caffe::batch_size(spec_);
  std::map<std::size_t, caffe::RecordFormat> formats_;  // By layer.
  std::vector<std::shared_ptr<const data::Source>> sources_;
  compiler::ParameterTable table_;
  int fewest_ = 1;
  caffe::NetGraph coarsest_;
  std::vector<int> counts_;
  std::string obstacle_;
};

// Compiles a model's nets, each from its splitter, and does no more than it must to fit them into
// the budget: first it accumulates gradients over micro-batches, and then the training net
// checkpoints and offloads activations.
void fit_model(Model& model, std::deque<BatchSplitter>& splitters);

}  // namespace learner::engine
