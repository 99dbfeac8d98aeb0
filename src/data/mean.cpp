#include "data/mean.hpp"

#include <cstring>

#include "base/error.hpp"

namespace learner {
namespace {

double value_at(const Sample& sample, Index index) {
  if (!sample.format.is_float) return static_cast<unsigned char>(sample.bytes[index]);
  float value = 0;
  std::memcpy(&value, &sample.bytes[index * sizeof(float)], sizeof(float));
  return value;
}

void add_sample(const Sample& sample, const Shape& shape, std::vector<double>& sums) {
  if (sample.format.shape != shape) {
    fail("it has shape {}, but the first record has {}; convert the images to one size",
         to_string(sample.format.shape), to_string(shape));
  }
  const Index pixels = shape[1] * shape[2];
  for (Index c = 0; c < shape[0]; ++c) {
    for (Index i = 0; i < pixels; ++i) {
      sums[c * pixels + i] +=
          value_at(sample, sample.is_planar ? c * pixels + i : i * shape[0] + c);
    }
  }
}

}  // namespace

Blob compute_mean(const Source& source) {
  Blob mean{.shape = source.format().shape, .values = {}};
  std::vector<double> sums(element_count(mean.shape));
  for (Index record = 0; record < source.size(); ++record) {
    with_context(source.describe(record),
                 [&] { add_sample(source.read(record), mean.shape, sums); });
  }
  for (const double sum : sums) {
    mean.values.push_back(static_cast<float>(sum / static_cast<double>(source.size())));
  }
  return mean;
}

}  // namespace learner
