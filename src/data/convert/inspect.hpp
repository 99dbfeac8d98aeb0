#pragma once

#include <string>

#include "base/concurrency.hpp"
#include "base/terminal.hpp"
#include "caffe/format/blobs.hpp"
#include "data/sources/class_names.hpp"
#include "data/sources/database.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

// Goes through all records on several threads, and shows its progress. `add(part, number)` adds a
// record to a copy of `empty`, and `take(part)` gets the parts in order. The parts do not depend on
// the threads, and so neither does any rounding.
template <class Part, class Add, class Take>
void scan_records(const Source& source, int threads, const Part& empty, const Add& add,
                  const Take& take) {
  constexpr Index kRecordsPerPart = 64;
  const Index size = source.size();
  ProgressMeter meter("Read", size, "records");
  const auto make = [&](Index index) {
    Part part = empty;
    const Index first = index * kRecordsPerPart;
    const Index end = std::min(size, first + kRecordsPerPart);
    for (Index number = first; number < end; ++number) source.prefetch(number);
    for (Index number = first; number < end; ++number) add(part, number);
    return part;
  };
  run_in_order(divide_up(size, kRecordsPerPart), threads, make, [&](Index index, Part&& part) {
    meter.reach(index * kRecordsPerPart);
    take(std::move(part));
  });
}

struct Inspection {
  std::string summary;
  Index damaged;
};

// Reads and decodes every record.
Inspection inspect(const Database& database, const ClassNames& classes, int threads);

// "3 (cat)", or "3" if the class has no name.
std::string label_text(int label, const ClassNames& classes);

// A PNG of records from all over the database, each above its label and the end of its key.
std::string draw_contact_sheet(const Database& database, const ClassNames& classes);

// The mean of images of one shape. Sums of bytes are exact, so their order does not matter.
class MeanImage {
 public:
  // With a `square_side`, images may differ in size; once they do, their central squares are
  // averaged.
  explicit MeanImage(Index square_side = 0) : square_side_(square_side) {}

  void add(const Pixels& pixels);
  void add(MeanImage other);
  caffe::Blob result() const;

 private:
  void keep_middle();
  Rect middle_of(caffe::Size size) const;

  Index square_side_;
  caffe::PixelFormat format_{};
  Index count_ = 0;
  // Channels-last, and either may be empty. The latest images of bytes are summed in 16 bits, which
  // stay in the cache.
  std::vector<double> sums_;
  std::vector<std::uint16_t> short_sums_;
  int in_short_sums_ = 0;
};

caffe::Blob compute_mean(const Database& database, int threads);

// Over all pixels of all records, which may have any size.
struct ChannelStatistics {
  std::vector<float> means, deviations;
};
ChannelStatistics compute_channel_statistics(const Database& database, int threads);

// Logs lines like Caffe's "mean_value channel [0]: 104.007".
void log_channel_values(std::string_view name, const std::vector<float>& values);

}  // namespace learner::data
