#pragma once

#include <optional>
#include <vector>

#include "base/random.hpp"
#include "base/shape.hpp"

namespace learner {

// Which record each sample of a run is. That depends on nothing but the sample's number.
class Order {
 public:
  // `groups` are the sizes of runs of records that a shuffle keeps together. With `shuffle`, each
  // epoch has a new order of the groups, and of the records in each.
  explicit Order(const std::vector<Index>& groups, std::optional<Random> shuffle = {},
                 Index skipped = 0);

  // Sample n goes on with stream n % `streams`. The streams start evenly spread over the records,
  // and each reads on through all of them.
  static Order in_streams(Index records, Index streams);

  // Those of `count` samples from number `first` on.
  std::vector<Index> records(Index first, Index count) const;

 private:
  std::vector<Index> starts_{0};  // Of each group, and then the number of records.
  std::optional<Random> shuffle_;
  Index skipped_;
  Index streams_ = 1;
};

}  // namespace learner
