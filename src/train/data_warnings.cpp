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

void warn_of_other_numbering(const std::vector<std::string>& names, const std::string& origin,
                             const CompiledNet& tested) {
  if (tested.sources.empty()) return;
  const std::vector<std::string> own = tested.sources.front()->classes().names();
  const auto [one, other] = std::ranges::mismatch(names, own);
  if (one == names.end() || other == own.end()) return;
  LOG(WARNING) << fmt::format(
      "Class {} is \"{}\" in {}, but \"{}\" in {}, so the tests may mean nothing. Give both the "
      "same class names, with the converter's --labels or image_data_param.labels",
      one - names.begin(), printable(*one), origin, printable(*other),
      tested.net.data_spec(0).source);
}

void warn_of_data(const Model& model) {
  const CompiledNet& trained = model.nets.front();
  warn_of_sorted_data(trained);
  warn_of_small_means(trained.net);
  for (std::size_t i = 1; i < model.nets.size() && !trained.sources.empty(); ++i) {
    warn_of_other_numbering(trained.sources.front()->classes().names(),
                            trained.net.data_spec(0).source, model.nets[i]);
  }
}

}  // namespace learner
