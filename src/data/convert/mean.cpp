#include <glog/logging.h>

#include <utility>

#include "base/error.hpp"
#include "data/convert/inspect.hpp"
#include "data/image/image.hpp"

namespace learner::data {

using caffe::PixelFormat;

namespace {

// Calls `visit(y, values)` for each row, with bytes or floats.
template <class Visit>
void for_each_row(const Pixels& pixels, const Visit& visit) {
  for (Index y = 0; y < pixels.size.height; ++y) {
    if (pixels.is_float) {
      visit(y, reinterpret_cast<const float*>(pixels.row(y)));
    } else {
      visit(y, pixels.row(y));
    }
  }
}

template <class Sum>
LEARNER_VECTORISED void add_values(const Pixels& pixels, Sum* sums) {
  const Index width = pixels.size.width * pixels.channels;
  for_each_row(pixels, [=](Index y, const auto* __restrict values) {
    Sum* __restrict row = sums + y * width;
    for (Index i = 0; i < width; ++i) row[i] += static_cast<Sum>(values[i]);
  });
}

template <class Sum>
void add_sums(const std::vector<Sum>& more, std::vector<double>& sums) {
  sums.resize(std::max(sums.size(), more.size()));
  std::ranges::transform(more, sums, sums.begin(), std::plus());
}

struct Moments {
  explicit Moments(Index channels) : sums(channels), squares(channels) {}

  void add(const Pixels& image) {
    pixels += static_cast<double>(image.size.height * image.size.width);
    for_each_row(image, [&](Index /*y*/, const auto* values) {
      // Whole numbers add up faster, and exactly.
      using Sum = std::conditional_t<sizeof(*values) == 1, std::uint64_t, double>;
      for (Index c = 0; c < image.channels; ++c) {
        Sum sum = 0;
        Sum square = 0;
        for (Index x = 0; x < image.size.width; ++x) {
          const Sum value = values[x * image.channels + c];
          sum += value;
          square += value * value;
        }
        sums[c] += static_cast<double>(sum);
        squares[c] += static_cast<double>(square);
      }
    });
  }

  void add(const Moments& other) {
    pixels += other.pixels;
    std::ranges::transform(sums, other.sums, sums.begin(), std::plus());
    std::ranges::transform(squares, other.squares, squares.begin(), std::plus());
  }

  double pixels = 0;
  std::vector<double> sums, squares;
};

// Adds all images to copies of `empty`, and those to each other. `fits` compares a format with the
// first record's.
template <class Total, class Fits>
Total total_of(const Database& database, int threads, const Total& empty, const Fits& fits,
               std::string_view remedy) {
  const PixelFormat first = database.format().image.value();
  Total total = empty;
  const auto add_record = [&](Total& part, Index number) {
    try {
      const Record record = database.read(number);
      const PixelFormat& format = record.picture->format();
      if (!fits(format, first)) {
        fail("it has shape {}, but the first record has {}; {}", to_string(format.shape()),
             to_string(first.shape()), remedy);
      }
      part.add(record.picture->decode_all());
    } catch (const Error& error) {
      fail("{}: {}", database.describe(number), error.what());
    }
  };
  scan_records(database, threads, empty, add_record,
               [&](Total&& part) { total.add(std::move(part)); });
  return total;
}

}  // namespace

Rect MeanImage::middle_of(caffe::Size size) const {
  return {(size.height - square_side_) / 2,
          (size.width - square_side_) / 2,
          {square_side_, square_side_}};
}

void MeanImage::keep_middle() {
  const Rect middle = middle_of(format_.size);
  if (middle.size == format_.size) return;
  add_sums(std::exchange(short_sums_, {}), sums_);
  std::vector<double> kept;
  for (Index y = middle.y; y < middle.bottom(); ++y) {
    const auto row = sums_.begin() + (y * format_.size.width + middle.x) * format_.channels;
    kept.insert(kept.end(), row, row + square_side_ * format_.channels);
  }
  sums_ = std::move(kept);
  format_.size = middle.size;
}

void MeanImage::add(const Pixels& pixels) {
  if (count_++ == 0) format_ = pixels;
  const bool differs = pixels.size != format_.size;
  if (differs) keep_middle();
  const Pixels part = differs ? pixels.part(middle_of(pixels.size)) : pixels;
  if (pixels.is_float) {
    sums_.resize(element_count(format_.shape()));
    return add_values(part, sums_.data());
  }
  if (short_sums_.empty()) in_short_sums_ = 0;
  short_sums_.resize(element_count(format_.shape()));
  add_values(part, short_sums_.data());
  if (++in_short_sums_ == UINT16_MAX / UINT8_MAX) add_sums(std::exchange(short_sums_, {}), sums_);
}

void MeanImage::add(MeanImage other) {
  if (count_ == 0) return std::swap(*this, other);
  if (other.format_.size != format_.size) {
    keep_middle();
    other.keep_middle();
  }
  count_ += other.count_;
  add_sums(other.sums_, sums_);
  add_sums(other.short_sums_, sums_);
}

caffe::Blob MeanImage::result() const {
  std::vector<double> sums = sums_;
  add_sums(short_sums_, sums);
  caffe::Blob mean{.shape = format_.shape(), .values = {}};
  for (Index c = 0; c < format_.channels; ++c) {
    for (std::size_t i = c; i < sums.size(); i += format_.channels) {
      mean.values.push_back(static_cast<float>(sums[i] / static_cast<double>(count_)));
    }
  }
  return mean;
}

caffe::Blob compute_mean(const Database& database, int threads) {
  const Index side = database.storage().resize_shorter();
  const auto fits = [&](const PixelFormat& format, const PixelFormat& first) {
    if (side == 0) return format.shape() == first.shape();
    return format.channels == first.channels &&
           std::min(format.size.height, format.size.width) >= side;
  };
  return total_of(database, threads, MeanImage(side), fits,
                  "convert the images to the same size, or give --per_channel to get a mean_value")
      .result();
}

ChannelStatistics compute_channel_statistics(const Database& database, int threads) {
  const auto fits = [](const PixelFormat& format, const PixelFormat& first) {
    return format.channels == first.channels;
  };
  const Moments moments = total_of(database, threads, Moments(database.format().image->channels),
                                   fits, "convert the images to the same number of channels");
  ChannelStatistics statistics;
  for (std::size_t c = 0; c < moments.sums.size(); ++c) {
    const double mean = moments.sums[c] / moments.pixels;
    const double variance = std::max(0.0, moments.squares[c] / moments.pixels - mean * mean);
    statistics.means.push_back(static_cast<float>(mean));
    statistics.deviations.push_back(static_cast<float>(std::sqrt(variance)));
  }
  return statistics;
}

void log_channel_values(std::string_view name, const std::vector<float>& values) {
  for (std::size_t c = 0; c < values.size(); ++c) {
    LOG(INFO) << name << " channel [" << c << "]: " << values[c];
  }
}

}  // namespace learner::data
