#pragma once

#include <optional>
#include <vector>

#include "base/random.hpp"
#include "base/shape.hpp"

namespace learner::data {

// Which samples a rank reads. The job reads consecutive batches in rounds, and deals each round's
// batches to the ranks in turn. A round is one training pass of all ranks, or one test pass.
struct Shard {
  // How many batches of each round are this rank's.
  Index own_batches() const {
    return rank < ranks ? divide_up<Index>(round_batches - rank, ranks) : 0;
  }

  // The global number of the first sample of this rank's slice number `index`.
  Index first_sample(Index index) const {
    const Index round = repeats ? 0 : index / micro_batches / own_batches();
    const Index turn = index / micro_batches % own_batches();
    return start +
           ((round * round_batches + turn * ranks + rank) * micro_batches + index % micro_batches) *
               batch;
  }

  // The global number of the first sample of the round that holds that micro-batch.
  Index first_of_round(Index index) const {
    return start + index / micro_batches / own_batches() * round_batches * micro_batches * batch;
  }

  Index start = 0;  // Samples that were read before.
  Index batch = 1;  // Of one slice.
  Index round_batches = 1;
  int rank = 0;
  int ranks = 1;          // Those that read; any others have no batches.
  int micro_batches = 1;  // In which a rank reads each of its batches.
  Index streams = 1;      // In which a text is read.
  bool repeats = false;   // Each round reads the first one's samples.
  // The share of damaged records for which others may stand in. Without one, as in a test, whose
  // score must be of the records that it says, a batch only reports its damage.
  std::optional<float> most_damaged = 0.01F;
};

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

}  // namespace learner::data
