#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "engine/model.hpp"

namespace learner::engine {

using caffe::DataInputs;
using caffe::NetGraph;
using caffe::Role;
using caffe::Transform;

namespace {

using Sources = std::set<std::size_t>;
// The data layers behind a blob's rows. A Concat along the batch puts several such parts in a row.
using Parts = std::vector<Sources>;

// The random choices that move a layer's pixels, and all that they depend on. Empty if there are
// none.
std::string geometry_of(const DataInputs& inputs) {
  if (!inputs.images) return "";
  const Transform& transform = inputs.images->transform;
  const caffe::Size stored = inputs.images->first.size;
  std::string text = transform.mirrors ? "a mirror" : "";
  const auto add = [&](const std::string& step) { text += (text.empty() ? "" : " and ") + step; };
  if (const auto* rule = std::get_if<Transform::ShorterSide>(&transform.resize)) {
    add(fmt::format("a shorter side of {} to {}, stretched by {} to {} and {} to {}", rule->lower,
                    rule->upper, rule->vertical_stretch.lower, rule->vertical_stretch.upper,
                    rule->horizontal_stretch.lower, rule->horizontal_stretch.upper));
  }
  if (const auto* rule = std::get_if<Transform::RandomArea>(&transform.resize))
    add(fmt::format("an area of {} to {}, changed by {}", rule->share.lower, rule->share.upper,
                    rule->side_change));
  const caffe::Size size = transform.resized_size(stored).value_or(stored);
  if (transform.crops_at_random && (transform.pad > 0 || transform.output_size(stored) != size))
    add(fmt::format("a crop of {} from {}x{} with a pad of {}",
                    transform.output_size(stored).height, size.height, size.width, transform.pad));
  if (transform.policy) add("TrivialAugment or RandAugment");
  if (transform.mixing) add("mixup or cutmix");
  return text;
}

bool blends_pixels(const DataInputs::Images& images) {
  const Transform& transform = images.transform;
  const std::vector nearest{caffe::Interpolation::nearest};
  return transform.resizes() && transform.resized_size(images.first.size) != images.first.size &&
         (transform.shrinking != nearest || transform.enlarging != nearest);
}

// For two databases from our converter, whose keys reveal gaps and shuffling. Returns a record at
// which they differ.
std::optional<Index> find_out_of_step(const data::Source& a, const data::Source& b) {
  constexpr Index kSampledKeys = 512;
  constexpr std::size_t kDigits = 8;
  const wire::DatabaseInfo first = a.storage();
  const wire::DatabaseInfo second = b.storage();
  if (!first.has_format_version() || !second.has_format_version()) return std::nullopt;
  const bool has_one_order = first.has_shuffle_seed() == second.has_shuffle_seed() &&
                             first.shuffle_seed() == second.shuffle_seed();
  for (const Index record : data::spread_sample(a.size(), kSampledKeys)) {
    const std::array keys{a.key(record), b.key(record)};
    const auto stem_of = [](const std::string& key) {
      return Path(key.substr(key.find('_') + 1)).stem();
    };
    if (stem_of(keys[0]) != stem_of(keys[1]) &&
        (!has_one_order || keys[0].substr(0, kDigits) != keys[1].substr(0, kDigits)))
      return record;
  }
  return std::nullopt;
}

class Pairing {
 public:
  explicit Pairing(const CompiledNet& compiled) : compiled_(compiled), leaders_(net_.data.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  std::vector<std::size_t> run() && {
    if (leaders_.size() < 2) return leaders_;
    auto top = net_.tops.begin();
    for (std::size_t index = 0; index < net_.layers.size(); ++index) {
      const NetGraph::Layer& layer = net_.layers[index];
      if (!layer.runs) continue;
      const auto source = std::ranges::find(net_.data, index, &DataInputs::layer);
      const Parts parts = source == net_.data.end()
                              ? meet(layer)
                              : Parts{{static_cast<std::size_t>(source - net_.data.begin())}};
      const bool parts_rows = layer.samples >= NetGraph::SampleUse::coupled &&
                              std::ssize(parts) == layer.spec.param.top_size();
      const bool is_data = source != net_.data.end();
      const Sources pixels =
          is_data ? (source->images ? parts.front() : Sources()) : pixels_of(layer);
      for (; top != net_.tops.end() && top->id.layer <= index; ++top) {
        if (top->id.layer < index) continue;
        const int i = top->id.index;
        const Parts own = parts_rows ? Parts{parts[i]} : parts;
        blobs_[top->name] = {top->shape.empty() ? Parts() : own, top->shape,
                             is_data && i > 0 ? Sources() : pixels};
      }
    }
    return leaders_;
  }

 private:
  struct Blob {
    Parts parts;
    Shape shape;
    Sources pixels;  // The sources whose pixels reach it without passing through any weights.
  };

  Sources pixels_of(const NetGraph::Layer& layer) {
    const caffe::LayerParameter& param = layer.spec.param;
    const bool keeps = layer.parameters.empty() && layer.samples != NetGraph::SampleUse::unread &&
                       !param.bottom().empty();
    return keeps ? blobs_[param.bottom(0)].pixels : Sources();
  }

  void check_mask(const caffe::LayerSpec& layer) {
    if (!layer.classifier() || !layer.classifier()->has_one_label()) return;
    for (const std::size_t source : blobs_[layer.param.bottom(1)].pixels) {
      const DataInputs::Images& images = net_.data[source].images.value();
      if (images.transform.policy || images.transform.mixing ||
          images.transform.erase_probability > 0) {
        net_.data_layer(source).fail("transform_param",
                                     "its pixels are the labels of \"{}\", which TrivialAugment, "
                                     "RandAugment, erasing and mixing would change",
                                     layer.param.name());
      }
      if (!blends_pixels(images)) continue;
      net_.data_layer(source).fail("transform_param",
                                   "its pixels are the labels of \"{}\", and resizing would blend "
                                   "them into other classes; give "
                                   "its resize_param an interp_mode of NEAREST",
                                   layer.param.name());
    }
  }

  Parts meet(const NetGraph::Layer& layer) {
    const caffe::LayerParameter& param = layer.spec.param;
    // With a top for each bottom, a convolution only shares its weights.
    if (layer.samples == NetGraph::SampleUse::unread ||
        (param.top_size() > 1 && param.top_size() == param.bottom_size() &&
         !layer.parameters.empty()))
      return {};
    const bool joins_rows = layer.samples == NetGraph::SampleUse::reordered;
    const Role role = layer.spec.role();
    check_mask(layer.spec);
    // Pixels are the target, so they must be the input's own, wherever their rows have been.
    const bool is_target = (role == Role::loss || role == Role::score) &&
                           std::ranges::any_of(param.bottom(), [&](const std::string& name) {
                             return !blobs_[name].pixels.empty();
                           });
    const bool has_pixels =
        is_target || std::ranges::all_of(param.bottom(), [&](const std::string& name) {
          const Shape& shape = blobs_[name].shape;
          return shape.size() > 2 && element_count(shape, 2, shape.size()) > 1;
        });
    Parts all;
    for (int i = 0; role != Role::sink && i < param.bottom_size(); ++i) {
      const Parts& next = blobs_[param.bottom(i)].parts;
      if (joins_rows || all.empty()) {
        all.insert(all.end(), next.begin(), next.end());
        continue;
      }
      for (std::size_t part = 0; part < all.size(); ++part) {
        // A Tile along the batch repeats its one part.
        const bool is_repeated = is_target && next.size() == 1;
        if (next.size() != all.size() && !is_repeated) break;
        const Sources& others = next[is_repeated ? 0 : part];
        for (const std::size_t a : all[part]) {
          for (const std::size_t b : others) {
            if (is_target || turn_of(a) == turn_of(b)) pair(a, b, layer.spec, has_pixels);
          }
        }
        all[part].insert(others.begin(), others.end());
      }
    }
    return all;
  }

  // Layers that shuffle one source get different orders, so that a siamese net gets pairs.
  Index turn_of(std::size_t index) const {
    const auto source = compiled_.sources.begin() + static_cast<Index>(index);
    return net_.data_spec(index).shuffles ? std::count(compiled_.sources.begin(), source, *source)
                                          : 0;
  }

  // Its batch is always the same, as a recurrent net's markers are.
  bool is_constant(std::size_t index) const {
    const DataInputs& inputs = net_.data[index];
    return !inputs.images && inputs.batch % compiled_.sources[index]->size() == 0;
  }

  void pair(std::size_t a, std::size_t b, const caffe::LayerSpec& layer, bool has_pixels) {
    if (a == b || net_.data[a].batch != net_.data[b].batch) return;
    const Index first = compiled_.sources[a]->size();
    const Index second = compiled_.sources[b]->size();
    if (first != second && (is_constant(a) || is_constant(b))) return;
    if (first != second) {
      layer.fail("",
                 "it pairs the {} of \"{}\" with the {} of \"{}\", so the pairs would shift; give "
                 "both the same samples",
                 counted(first, "record"), net_.data_spec(a).source, second,
                 net_.data_spec(b).source);
    }
    if (const auto record = find_out_of_step(*compiled_.sources[a], *compiled_.sources[b])) {
      layer.fail("",
                 "it pairs {} with {}, which is a different sample; convert both from lists of the "
                 "same samples, with no unreadable files, and shuffle both or neither",
                 compiled_.sources[a]->describe(*record), compiled_.sources[b]->describe(*record));
    }
    const auto shown = [&](std::size_t index) {
      const std::string text = geometry_of(net_.data[index]);
      return text.empty() ? "neither a crop nor a mirror" : text;
    };
    if (has_pixels && shown(a) != shown(b)) {
      layer.fail("",
                 "it pairs the pixels of \"{}\", which get {}, with those of \"{}\", which get {}; "
                 "give both the same size and transform_param",
                 net_.data_spec(a).source, shown(a), net_.data_spec(b).source, shown(b));
    }
    const auto [lower, higher] = std::minmax({leaders_[a], leaders_[b]});
    std::ranges::replace(leaders_, higher, lower);
  }

  const CompiledNet& compiled_;
  const NetGraph& net_ = compiled_.net;
  std::vector<std::size_t> leaders_;
  std::map<std::string, Blob> blobs_;
};

}  // namespace

std::vector<std::size_t> pair_sources(const CompiledNet& compiled) {
  return Pairing(compiled).run();
}

}  // namespace learner::engine
