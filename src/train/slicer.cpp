#include "train/slicer.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "layers/coupling.hpp"

namespace learner {
namespace {

std::vector<Shape> shapes_of(const ParameterTable& table) {
  std::vector<Shape> shapes(table.parameters.size());
  std::ranges::transform(table.parameters, shapes.begin(), &Parameter::shape);
  return shapes;
}

}  // namespace

Slicer::Slicer(NetSpec spec, OpenSource open_source, ParameterTable& table, const Net* owner,
               bool may_slice)
    : spec_(std::move(spec)),
      open_source_(std::move(open_source)),
      earlier_parameters_(table),
      owner_(owner),
      may_slice_(may_slice) {
  try {
    coarsest_ = build(batch_, table);
    parameter_shapes_ = shapes_of(table);
  } catch (const BlobTooLarge&) {
    if (!slice_for_blob_limit(table)) throw;
  }
}

bool Slicer::slice_for_blob_limit(ParameterTable& table) {
  if (!may_slice_ || batch_ > kMostSlicedBatch) return false;
  for (const int slices : divisors()) {
    try {
      coarsest_ = build(batch_ / slices, table);
    } catch (const BlobTooLarge&) {
      continue;
    }
    parameter_shapes_ = shapes_of(table);
    fewest_ = slices;
    if (slices == divisors().back()) return !find_obstacle(2 * batch_ / slices);
    return counts().size() > 1;
  }
  return false;
}

Net Slicer::build(Index batch, ParameterTable& table) {
  NetSpec spec = spec_;
  if (batch != batch_) set_batch_size(spec, static_cast<int>(batch));
  table = earlier_parameters_;
  std::size_t next = 0;
  const auto describe = [&](const LayerSpec& layer) {
    if (next == sources_.size()) sources_.push_back(open_source_(layer));
    return sources_[next++]->format();
  };
  return build_net(spec, describe, table, owner_);
}

std::vector<int> Slicer::divisors() const {
  Index common = batch_;
  for (const LayerSpec& layer : spec_.layers) {
    if (const std::optional<DataSpec> data = data_spec(layer.param))
      common = std::gcd(common, data->batch);
  }
  std::vector<int> found;
  for (int divisor = 1; divisor <= common; ++divisor) {
    if (common % divisor == 0) found.push_back(divisor);
  }
  return found;
}

// The finest slices show whatever keeps a net from being sliced at all.
const std::vector<int>& Slicer::counts() {
  if (!counts_.empty()) return counts_;
  counts_ = {fewest_};
  if (!may_slice_) return counts_;
  if (batch_ > kMostSlicedBatch) {
    obstacle_ = fmt::format("it is above the limit of {} samples", kMostSlicedBatch);
    return counts_;
  }
  std::vector<int> finer = divisors();
  std::erase_if(finer, [&](int slices) { return slices <= fewest_; });
  if (!finer.empty()) obstacle_ = find_obstacle(batch_ / finer.back()).value_or("");
  if (obstacle_.empty()) counts_.insert(counts_.end(), finer.begin(), finer.end());
  return counts_;
}

std::optional<std::string> Slicer::find_obstacle(Index batch) {
  try {
    ParameterTable table;
    const Net other = build(batch, table);
    if (shapes_of(table) != parameter_shapes_) return "the shapes of its weights depend on it";
    for (std::size_t i = 0; i < other.tops.size(); ++i)
      has_samples_.push_back(other.tops[i].shape != coarsest_.tops[i].shape);
    return batch < coarsest_.graph.batch ? find_coupling(coarsest_, other)
                                         : find_coupling(other, coarsest_);
  } catch (const Error& error) {
    return fmt::format("the net needs all of it ({})", error.what());
  }
}

Net Slicer::net(int slices) {
  if (slices == 1) return coarsest_;
  ParameterTable table;
  Net net = build(batch_ / slices, table);
  for (std::size_t i = 0; i < net.tops.size(); ++i) {
    if (has_samples_[i]) net.tops[i].shape[0] *= slices;
  }
  return net;
}

}  // namespace learner
