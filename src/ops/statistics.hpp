#pragma once

#include "ops/launch.hpp"

namespace learner::ops {

// Moments are a (2, C) tensor: each channel's mean, then 1 / sqrt(variance + epsilon).
struct BatchMoments {
  TensorId moments;
  TensorId mean;      // (C), for the running sum
  TensorId variance;  // (C) and unbiased, for the running sum
};

// Of a channels-last tensor. The Affine op that applies the moments carries their gradient.
BatchMoments batch_moments(Graph& graph, TensorId x, float epsilon);

// From BatchNorm's three blobs.
TensorId stored_moments(Graph& graph, TensorId mean_sum, TensorId variance_sum, TensorId weight,
                        float epsilon);

struct BatchStatistics : Op {
  struct Functor {
    static constexpr int kSums = 2;

    // Sums are taken around the first row, so that a large mean does not cancel the variance.
    template <class V>
    LEARNER_KERNEL Sums<V, 2> operator()(V /*lanes*/, Index row, Index channel) const {
      const V centred = load<V>(x + row * channels + channel) - load<V>(x + channel);
      return {{centred, centred * centred}};
    }

    LEARNER_KERNEL void finish(Index channel, const Sums<double, 2>& sums) const {
      const auto count = static_cast<double>(rows);
      const double offset = sums[0] / count;
      const double difference = sums[1] / count - offset * offset;
      const double biased = difference < 0 ? 0 : difference;
      moments[channel] = static_cast<float>(x[channel] + offset);
      moments[channels + channel] = static_cast<float>(1 / sqrt(biased + epsilon));
      if (mean != nullptr) mean[channel] = moments[channel];
      if (variance != nullptr) {
        variance[channel] = static_cast<float>(rows > 1 ? biased * count / (count - 1) : biased);
      }
    }

    const float* x;
    float *moments, *mean, *variance;
    Index rows, channels;
    float epsilon;
  };

  BatchStatistics(Index rows, Index channels, float epsilon)
      : rows(rows), channels(channels), epsilon(epsilon) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_columns(rows, channels,
                          Functor{a.in(0), a.out(0), a.out(1), a.out(2), rows, channels, epsilon});
  }

  Index rows, channels;
  float epsilon;
};

struct StoredStatistics : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index channel) const {
      const float factor = *weight == 0 ? 0 : 1 / *weight;
      moments[channel] = mean_sum[channel] * factor;
      moments[channels + channel] = 1 / sqrtf(variance_sum[channel] * factor + epsilon);
    }
    const float *mean_sum, *variance_sum, *weight;
    float* moments;
    Index channels;
    float epsilon;
  };

  StoredStatistics(Index channels, float epsilon) : channels(channels), epsilon(epsilon) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(channels, Functor{a.in(0), a.in(1), a.in(2), a.out(0), channels, epsilon});
  }

  Index channels;
  float epsilon;
};

using statistics_kernels = KernelList<BatchStatistics, StoredStatistics>;

}  // namespace learner::ops
