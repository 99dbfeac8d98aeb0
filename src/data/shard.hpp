#pragma once

#include <optional>

#include "base/shape.hpp"

namespace learner {

// Which samples a rank reads. The job reads consecutive batches in rounds, and deals each round's
// batches to the ranks in turn. A round is one training pass of all ranks, or one test pass.
struct Shard {
  // How many batches of each round are this rank's.
  Index own_batches() const {
    return rank < ranks ? divide_up<Index>(round_batches - rank, ranks) : 0;
  }

  // The global number of the first sample of this rank's slice number `index`.
  Index first_sample(Index index) const {
    const Index round = repeats ? 0 : index / slices / own_batches();
    const Index turn = index / slices % own_batches();
    return start +
           ((round * round_batches + turn * ranks + rank) * slices + index % slices) * batch;
  }

  Index start = 0;  // Samples that were read before.
  Index batch = 1;  // Of one slice.
  Index round_batches = 1;
  int rank = 0;
  int ranks = 1;         // Those that read; any others have no batches.
  int slices = 1;        // In which a rank reads each of its batches.
  Index streams = 1;     // In which a text is read.
  bool repeats = false;  // Each round reads the first one's samples.
  // The share of damaged records for which others may stand in. Without one, as in a test, whose
  // score must be of the records that it says, a batch only reports its damage.
  std::optional<float> most_damaged = 0.01F;
};

}  // namespace learner
