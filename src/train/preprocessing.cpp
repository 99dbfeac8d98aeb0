#include "train/preprocessing.hpp"

#include "format/preprocessing.hpp"

namespace learner {
namespace {

bool has_other_sizes(const Source& source, Size first) {
  constexpr Index kSampledRecords = 16;
  return std::ranges::any_of(spread_sample(source.size(), kSampledRecords), [&](Index number) {
    try {
      return source.read(number).picture->format().size != first;
    } catch (const Error&) {
      return false;  // Whoever needs the record will report it.
    }
  });
}

void add_classes(wire::Preprocessing& preprocessing, const Source& source) {
  const ClassNames classes = source.classes();
  if (!preprocessing.class_names().empty()) return;
  for (const std::string& name : classes.names()) preprocessing.add_class_names(name);
}

std::optional<wire::Preprocessing> preprocessing_of(const CompiledNet& compiled) {
  if (compiled.sources.empty()) return std::nullopt;
  std::optional<wire::Preprocessing> found = preprocessing_of(*compiled.sources.front());
  if (!found) return found;
  const LayerSpec& layer = compiled.net.data_layer(0);
  caffe::TransformationParameter& transform = *found->mutable_transform();
  transform = without_draws(layer.param.transform_param());
  if (has_mean_image(transform)) set_mean_image(transform, mean_image(layer));
  return found;
}

}  // namespace

std::optional<wire::Preprocessing> preprocessing_of(const Source& source) {
  const std::optional<PixelFormat> first = source.format().image;
  if (!first || first->is_float) return std::nullopt;
  wire::Preprocessing found;
  wire::DatabaseInfo& storage = *found.mutable_storage() = source.storage();
  storage.set_channels(first->channels);
  if (!storage.has_sizes_differ()) storage.set_sizes_differ(has_other_sizes(source, first->size));
  found.set_height(first->size.height);
  found.set_width(first->size.width);
  add_classes(found, source);
  return found;
}

std::optional<wire::Preprocessing> preprocessing_of(const Model& model) {
  const CompiledNet& trained = model.nets.front();
  for (std::size_t i = 1; i < model.nets.size(); ++i) {
    std::optional<wire::Preprocessing> found = preprocessing_of(model.nets[i]);
    if (!found) continue;
    if (!trained.sources.empty()) add_classes(*found, *trained.sources.front());
    return found;
  }
  return preprocessing_of(trained);
}

}  // namespace learner
