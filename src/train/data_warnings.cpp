#include "train/data_warnings.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/text.hpp"

namespace learner {
namespace {

void warn_of_sorted_data(const CompiledNet& net) {
  for (std::size_t i = 0; i < net.sources.size(); ++i) {
    const DataSpec spec = net.net.data_spec(i);
    if (spec.shuffles || net.net.data[i].fields.empty() || !is_sorted_by_class(*net.sources[i]))
      continue;
    LOG(WARNING) << fmt::format(
        "{}: \"{}\" is sorted by class and is read in that order, so the net will learn little. "
        "Add `shuffle: true` to {}",
        net.net.data_layer(i).where(spec.field("source")), spec.source, spec.message);
  }
}

// PyTorch's recipes give them for pixels from 0 to 1.
void warn_of_small_means(const Net& net) {
  for (std::size_t i = 0; i < net.data.size(); ++i) {
    const auto& means = net.data_layer(i).param.transform_param().mean_value();
    const bool has_bytes = net.data[i].images && !net.data[i].images->first.is_float;
    const auto is_small = [](float mean) { return mean > 0 && mean < 1; };
    LOG_IF(WARNING, has_bytes && !means.empty() && std::ranges::all_of(means, is_small))
        << net.data_layer(i).where("transform_param.mean_value")
        << ": mean_value and std_value are for pixels from 0 to 255, in the order B, G, R";
  }
}

}  // namespace

void warn_of_data(const Model& model) {
  const CompiledNet& trained = model.nets.front();
  warn_of_sorted_data(trained);
  warn_of_small_means(trained.net);
}

}  // namespace learner
