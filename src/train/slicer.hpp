#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/open_source.hpp"
#include "layers/net.hpp"

namespace learner {

// Builds a net for its whole batch, or for one of several equal slices of it.
class Slicer {
 public:
  static constexpr Index kMostSlicedBatch = Index{1} << 20;

  // Adds the net's parameters to `table`. Without `may_slice`, there is only the whole batch.
  Slicer(NetSpec spec, OpenSource open_source, ParameterTable& table, const Net* owner,
         bool may_slice);

  // More than one if a blob of the whole batch would be above the limit of its size.
  int fewest() const { return fewest_; }
  // The numbers of slices that give the whole batch's result, ascending from `fewest`.
  const std::vector<int>& counts();
  // Why there is only one of those. Known after `counts`.
  const std::string& obstacle() const { return obstacle_; }

  // Its tops have the shapes of the whole batch.
  Net net(int slices);
  const std::vector<std::shared_ptr<const Source>>& sources() const { return sources_; }

 private:
  Net build(Index batch, ParameterTable& table);
  // The divisors of the batch that also divide that of every data layer.
  std::vector<int> divisors() const;
  bool slice_for_blob_limit(ParameterTable& table);
  // Compares the coarsest slice with the net at another batch.
  std::optional<std::string> find_obstacle(Index batch);

  const NetSpec spec_;
  const OpenSource open_source_;
  const ParameterTable earlier_parameters_;
  const Net* const owner_;
  const bool may_slice_;
  const Index batch_ = batch_size(spec_);
  std::vector<std::shared_ptr<const Source>> sources_;
  int fewest_ = 1;
  Net coarsest_;
  std::vector<Shape> parameter_shapes_;
  std::vector<bool> has_samples_;  // For each top.
  std::vector<int> counts_;
  std::string obstacle_;
};

}  // namespace learner
