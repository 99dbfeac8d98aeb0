#pragma once

#include "data/database.hpp"
#include "format/blobs.hpp"

namespace learner {

// The mean of images of one shape. Sums of bytes are exact, so their order does not matter.
class MeanImage {
 public:
  // With a `square_side`, images may differ in size; once they do, their middles are averaged.
  explicit MeanImage(Index square_side = 0) : square_side_(square_side) {}

  void add(const Pixels& pixels);
  void add(MeanImage other);
  Blob result() const;

 private:
  void keep_middle();
  Rect middle_of(Size size) const;

  Index square_side_;
  PixelFormat format_{};
  Index count_ = 0;
  std::vector<double> sums_;  // Channels-last.
};

Blob compute_mean(const Database& database, int threads);

// Over all pixels of all records, which may have any size.
struct ChannelStatistics {
  std::vector<float> means, deviations;
};
ChannelStatistics compute_channel_statistics(const Database& database, int threads);

// As Caffe's "mean_value channel [0]: 104.007".
void log_channel_values(std::string_view name, const std::vector<float>& values);

}  // namespace learner
