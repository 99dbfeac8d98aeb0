#pragma once

#include <optional>
#include <vector>

#include "base/random.hpp"
#include "base/shape.hpp"

namespace learner::data {

// Which samples a rank reads. The job reads consecutive batches in rounds, and assigns each round's
// batches to the ranks in turn. A round is one training pass of all ranks, or one test pass.
struct Shard {
  // How many batches of each round are this rank's.
  Index own_batches() const {
    return rank < ranks ? divide_up<Index>(round_batches - rank, ranks) : 0;
  }

  // The global number of the first sample of this rank's micro-batch number `index`.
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
  Index batch = 1;  // The size of one micro-batch.
  Index round_batches = 1;
  int rank = 0;
  int ranks = 1;          // The ranks that read; any others have no batches.
  int micro_batches = 1;  // The number of micro-batches in each batch.
  Index streams = 1;      // The number of streams in which a text is read.
  bool repeats = false;   // Each round reads the first round's samples.
  // The fraction of records that may be damaged and replaced. If it is unset, a batch only reports
  // its damage. A test needs that, because its score must cover exactly the stated records.
  std::optional<float> most_damaged = 0.01F;
};

// Maps each sample of a run to a record. The mapping depends only on the sample's number.
class Order {
 public:
  // `groups` are the sizes of runs of records that a shuffle keeps together. With `shuffle`, each
  // epoch has a new order of the groups, and of the records in each.
  explicit Order(const std::vector<Index>& groups, std::optional<Random> shuffle = {},
                 Index skipped = 0);

  // Sample n continues stream n % `streams`. The streams start evenly spread over the records, and
  // each reads through all of them.
  static Order in_streams(Index records, Index streams);

  // Each round of samples has one of each class. `classes` holds the records of each, which are
  // read in a new order whenever they have run out.
  static Order balanced(std::vector<std::vector<Index>> classes, const Random& shuffle);

  // The records of `count` samples, starting at sample `first`.
  std::vector<Index> records(Index first, Index count) const;

 private:
  Index balanced_record(Index sample) const;

  std::vector<std::vector<Index>> classes_;
  std::vector<Index> starts_{0};  // The start of each group, and then the number of records.
  std::optional<Random> shuffle_;
  Index skipped_;
  Index streams_ = 1;
};

}  // namespace learner::data
