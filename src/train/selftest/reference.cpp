#include "train/selftest/reference.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/format/net_spec.hpp"
#include "caffe/layers/settings.hpp"

namespace learner::train::selftest {
namespace {

Shape to_shape(const caffe::BlobShape& shape) { return {shape.dim().begin(), shape.dim().end()}; }

Arrays parameter(const ReferenceCall& call) { return call.blobs; }

Arrays input(const ReferenceCall& call) {
  return {Array(to_shape(call.param().input_param().shape(0)))};
}

Arrays dummy_data(const ReferenceCall& call) {
  const caffe::DummyDataParameter& p = call.param().dummy_data_param();
  Array y(to_shape(p.shape(0)));
  const std::vector<float> drawn =
      ops::draw_values(caffe::read_filler(p.data_filler(0), y.shape), y.shape,
                       Random(call.seed).fork(call.spec.random_key()));
  y.values.assign(drawn.begin(), drawn.end());
  return {y};
}

// With a centre crop or none, and a mean for each channel.
Arrays data(const ReferenceCall& call) {
  const caffe::TransformationParameter& p = call.param().transform_param();
  const Shape stored = call.source.format().image->shape();
  const Index crop = p.crop_size();
  const caffe::Size size = crop > 0 ? caffe::Size{crop, crop} : caffe::Size{stored[1], stored[2]};
  const Index batch = caffe::data_spec(call.param())->batch;
  return {tabulate({batch, stored[0], size.height, size.width}, [&](const Shape& at) {
    const Index y = at[2] + (stored[1] - size.height) / 2;
    const Index x = at[3] + (stored[2] - size.width) / 2;
    const int c = static_cast<int>(at[1]);
    const double pixel = call.source.read(at[0]).picture->decode_all().row(y)[x * stored[0] + c];
    return (pixel - p.mean_value(c)) * p.scale() / (p.std_value().empty() ? 1 : p.std_value(c));
  })};
}

Arrays rows(const ReferenceCall& call) {
  const Index columns = call.source.format().fields.front().front();
  return {tabulate({caffe::data_spec(call.param())->batch, columns},
                   [&](const Shape& at) { return call.source.read(at[0]).values[at[1]]; })};
}

Arrays inner_product(const ReferenceCall& call) {
  const caffe::InnerProductParameter& p = call.param().inner_product_param();
  const Array& x = call.bottoms[0];
  const Index outputs = p.num_output();
  const Index inputs = element_count(x.shape, p.axis(), x.shape.size());
  Shape shape(x.shape.begin(), x.shape.begin() + p.axis());
  shape.push_back(outputs);
  Array y(shape);
  for (Index i = 0; i < std::ssize(y.values); ++i) {
    const Index out = i % outputs;
    y.values[i] = p.bias_term() ? call.blobs[1].values[out] : 0;
    for (Index in = 0; in < inputs; ++in) {
      y.values[i] += x.values[i / outputs * inputs + in] *
                     call.blobs[0].values[p.transpose() ? in * outputs + out : out * inputs + in];
    }
  }
  return {y};
}

Arrays dropout(const ReferenceCall& call) {
  Array y = call.bottoms[0];
  if (call.param().phase() == caffe::TEST) return {y};
  const float ratio = call.param().dropout_param().dropout_ratio();
  const Random random = Random(call.seed).fork(call.spec.random_key());
  for (std::size_t i = 0; i < y.values.size(); ++i) {
    y.values[i] *= random.uniform(i) < ratio ? 0 : 1 / (1.0 - ratio);
  }
  return {y};
}

Array normalise(const ReferenceCall& call, const Array& x) {
  const caffe::BatchNormParameter& p = call.param().batch_norm_param();
  std::vector<double> mean(x.shape[1]);
  std::vector<double> variance(x.shape[1]);
  double& weight = call.blobs[2].values[0];
  if (p.use_global_stats()) {
    for (std::size_t c = 0; c < mean.size(); ++c) {
      mean[c] = call.blobs[0].values[c] / weight;
      variance[c] = call.blobs[1].values[c] / weight;
    }
  } else {
    const double m = static_cast<double>(x.values.size()) / static_cast<double>(mean.size());
    for_positions(x.shape, [&](const Shape& at) { mean[at[1]] += x[at] / m; });
    for_positions(x.shape, [&](const Shape& at) {
      variance[at[1]] += (x[at] - mean[at[1]]) * (x[at] - mean[at[1]]) / m;
    });
    const double keep = p.moving_average_fraction();
    const double share = p.scale_bias() ? 1 - keep : 1;
    weight = keep * weight + share;
    for (std::size_t c = 0; c < mean.size(); ++c) {
      call.blobs[0].values[c] = keep * call.blobs[0].values[c] + share * mean[c];
      call.blobs[1].values[c] = keep * call.blobs[1].values[c] + share * variance[c] * m / (m - 1);
    }
  }
  return tabulate(x.shape, [&](const Shape& at) {
    const double y = (x[at] - mean[at[1]]) / std::sqrt(variance[at[1]] + p.eps());
    return p.scale_bias() ? y * call.blobs[3].values[at[1]] + call.blobs[4].values[at[1]] : y;
  });
}

Arrays batch_norm(const ReferenceCall& call) {
  Array y = call.bottoms[0];
  const Index size = call.param().batch_norm_param().stats_batch_size();
  Array group(with_axis(y.shape, 0, size > 0 ? size : y.shape[0]));
  for (auto first = y.values.begin(); first != y.values.end(); first += std::ssize(group.values)) {
    std::copy_n(first, group.values.size(), group.values.begin());
    std::ranges::copy(normalise(call, group).values, first);
  }
  return {y};
}

Arrays bias(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const Array& shift = call.bottoms.size() == 2 ? call.bottoms[1] : call.blobs[0];
  return {tabulate(x.shape, [&](const Shape& at) {
    return x[at] + shift[Shape(at.begin() + call.param().bias_param().axis(), at.end())];
  })};
}

Arrays axpy(const ReferenceCall& call) {
  const Arrays& in = call.bottoms;
  return {tabulate(in[1].shape, [&](const Shape& at) {
    return in[0][{at[0], at[1], 0, 0}] * in[1][at] + in[2][at];
  })};
}

Arrays scale(const ReferenceCall& call) {
  const caffe::ScaleParameter& p = call.param().scale_param();
  const Array& x = call.bottoms[0];
  const Array& factor = call.bottoms.size() == 2 ? call.bottoms[1] : call.blobs[0];
  return {tabulate(x.shape, [&](const Shape& at) {
    const Shape from_axis(at.begin() + p.axis(), at.end());
    return x[at] * factor[from_axis] + (p.bias_term() ? call.blobs.back()[from_axis] : 0);
  })};
}

Arrays eltwise(const ReferenceCall& call) {
  const caffe::EltwiseParameter& p = call.param().eltwise_param();
  return {tabulate(call.bottoms[0].shape, [&](const Shape& at) {
    double sum = 0;
    double product = 1;
    double largest = -INFINITY;
    for (int i = 0; i < std::ssize(call.bottoms); ++i) {
      const double value = call.bottoms[i][at];
      sum += value * (p.coeff().empty() ? 1 : p.coeff(i));
      product *= value;
      largest = std::max(largest, value);
    }
    if (p.operation() == caffe::EltwiseParameter::SUM) return sum;
    return p.operation() == caffe::EltwiseParameter::PROD ? product : largest;
  })};
}

Arrays concat(const ReferenceCall& call) {
  const std::size_t axis =
      canonical_axis(call.bottoms[0].shape, call.param().concat_param().axis());
  Shape shape = with_axis(call.bottoms[0].shape, axis, 0);
  for (const Array& part : call.bottoms) shape[axis] += part.shape[axis];
  return {tabulate(shape, [&](Shape at) {
    auto part = call.bottoms.begin();
    for (; at[axis] >= part->shape[axis]; ++part) at[axis] -= part->shape[axis];
    return (*part)[at];
  })};
}

Arrays softmax(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const std::size_t axis = canonical_axis(x.shape, call.param().softmax_param().axis());
  Array sums(with_axis(x.shape, axis, 1));
  for_positions(x.shape, [&](const Shape& at) { sums[with_axis(at, axis, 0)] += std::exp(x[at]); });
  return {tabulate(
      x.shape, [&](const Shape& at) { return std::exp(x[at]) / sums[with_axis(at, axis, 0)]; })};
}

// Visits the position of each labelled score, apart from those of ignored labels.
template <class Param, class Visit>
void for_labelled(const ReferenceCall& call, std::size_t axis, const Param& p, Visit visit) {
  auto next = call.bottoms[1].values.begin();
  for_positions(with_axis(call.bottoms[0].shape, axis, 1), [&](const Shape& at) {
    const Index label = std::lround(*next++);
    if (!p.has_ignore_label() || label != p.ignore_label()) visit(with_axis(at, axis, label));
  });
}

Arrays softmax_with_loss(const ReferenceCall& call) {
  const caffe::LossParameter& p = call.param().loss_param();
  const Array probabilities = softmax(call)[0];
  const Shape& shape = probabilities.shape;
  const std::size_t axis = canonical_axis(shape, call.param().softmax_param().axis());
  double loss = 0;
  Index counted = 0;
  for_labelled(call, axis, p, [&](const Shape& at) {
    loss -= std::log(probabilities[at]) *
            (p.weight_by_label_freqs() ? p.class_weighting(static_cast<int>(at[axis])) : 1);
    ++counted;
  });
  const std::map<caffe::LossParameter::NormalizationMode, Index> divisors{
      {caffe::LossParameter::FULL, element_count(call.bottoms[1].shape)},
      {caffe::LossParameter::VALID, counted},
      {caffe::LossParameter::BATCH_SIZE, element_count(shape, 0, axis)},
      {caffe::LossParameter::NONE, 1}};
  return {scalar(loss / static_cast<double>(divisors.at(p.normalization()))), probabilities};
}

Arrays accuracy(const ReferenceCall& call) {
  const caffe::AccuracyParameter& p = call.param().accuracy_param();
  const Array& x = call.bottoms[0];
  const std::size_t axis = canonical_axis(x.shape, p.axis());
  Array right({x.shape[axis]});
  Array counted = right;
  double all_right = 0;
  double all_counted = 0;
  for_labelled(call, axis, p, [&](const Shape& at) {
    Index rivals = 0;
    for (Index c = 0; c < x.shape[axis]; ++c) {
      if (c != at[axis] && x[with_axis(at, axis, c)] >= x[at]) ++rivals;
    }
    const double hit = rivals < p.top_k() ? 1 : 0;
    right.values[at[axis]] += hit;
    all_right += hit;
    ++counted.values[at[axis]];
    ++all_counted;
  });
  return {scalar(all_right / all_counted), tabulate(right.shape, [&](const Shape& at) {
            return right[at] / std::max(counted[at], 1.0);
          })};
}

}  // namespace

ReferenceLayer reference_of(const caffe::LayerType& type) {
  if (type.source) return type.source->has_images() ? data : rows;
  return reference_layers().at(type.name);
}

const ReferenceLayers& reference_layers() {
  static const ReferenceLayers layers = [] {
    ReferenceLayers all{{"Accuracy", accuracy},
                        {"Axpy", axpy},
                        {"BatchNorm", batch_norm},
                        {"Bias", bias},
                        {"Concat", concat},
                        {"Dropout", dropout},
                        {"DummyData", dummy_data},
                        {"Eltwise", eltwise},
                        {"InnerProduct", inner_product},
                        {"Input", input},
                        {"Parameter", parameter},
                        {"Scale", scale},
                        {"Softmax", softmax},
                        {"SoftmaxWithLoss", softmax_with_loss}};
    for (const auto part : {window_references, activation_references, shape_references,
                            spatial_references, detection_references, loss_references,
                            recurrent_references, fork_references, transformer_references})
      all.merge(part());
    return all;
  }();
  return layers;
}

}  // namespace learner::train::selftest
