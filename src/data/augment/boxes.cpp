#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "data/augment/augment.hpp"

namespace learner::data {

using caffe::BoxRule;
using caffe::Size;
using ops::Box;
using ops::kWholeImage;

namespace {

using Objects = std::vector<Annotations::Object>;

// Resumed runs depend on these numbers. They differ from those of `augment`.
enum BoxDraw : std::uint64_t { kExpansion = 1000, kSamplers, kProposal };

// Sides below 1 lie anywhere inside the whole, and sides above it anywhere around it.
Box placed(float width, float height, const Random& random) {
  const float x = (1 - width) * random.uniform(2);
  const float y = (1 - height) * random.uniform(3);
  return {x, y, x + width, y + height};
}

Box draw_canvas(const BoxRule& rule, const Random& random) {
  if (random.uniform(0) >= rule.expand_probability) return kWholeImage;
  const float side = between({1, rule.most_expansion}, random, 1);
  return placed(side, side, random);
}

bool suits(const BoxRule::Sampler& sampler, const Box& crop, const Objects& objects) {
  using Measure = BoxRule::Sampler::Measure;
  if (crop.within(kWholeImage).area() == 0) return false;
  if (sampler.measure == Measure::none) return true;
  return std::ranges::any_of(objects, [&](const Annotations::Object& object) {
    float value = crop.overlap(object.box);
    if (sampler.measure == Measure::share_of_crop) value = crop.share_in(object.box);
    if (sampler.measure == Measure::share_of_object) value = object.box.share_in(crop);
    return value >= sampler.bounds.lower && value <= sampler.bounds.upper;
  });
}

// What the sample shows, in fractions of the image.
Box draw_view(const BoxRule& rule, const Objects& objects, const Random& random) {
  const Box canvas = draw_canvas(rule, random.fork(kExpansion));
  std::vector<Box> proposals;
  for (std::size_t i = 0; i < rule.samplers.size(); ++i) {
    const BoxRule::Sampler& sampler = rule.samplers[i];
    const Index enough = std::ssize(proposals) + sampler.most_proposals;
    for (Index trial = 0; trial < sampler.trials && std::ssize(proposals) < enough; ++trial) {
      const Random draws = random.fork(kSamplers).fork(i).fork(trial);
      const float scale = between(sampler.scale, draws, 0);
      const float stretch =
          std::clamp(std::sqrt(between(sampler.aspect, draws, 1)), scale, 1 / scale);
      const Box crop = canvas.part(placed(scale * stretch, scale / stretch, draws));
      if (suits(sampler, crop, objects)) proposals.push_back(crop);
    }
  }
  return proposals.empty() ? canvas : proposals[random.below(kProposal, proposals.size())];
}

// Makes a framing of the whole image one of `view`. The canvas is its padding.
Framing zoomed(Framing framing, const Box& view, Size stored) {
  const Box shown = in_pixels(view.within(kWholeImage), stored);
  const auto edge = [](float at, Index least, Index most) {
    return std::clamp<Index>(std::lround(at), least, most);
  };
  const Index x = edge(shown.xmin, 0, stored.width - 1);
  const Index y = edge(shown.ymin, 0, stored.height - 1);
  framing.source = {
      y,
      x,
      {edge(shown.ymax, y + 1, stored.height) - y, edge(shown.xmax, x + 1, stored.width) - x}};
  const Size size = framing.resized;
  const Box place = in_pixels(view.within(kWholeImage).in_fractions_of(view), size);
  const Index left = edge(place.xmin, 0, size.width - 1);
  const Index top = edge(place.ymin, 0, size.height - 1);
  framing.resized = {edge(place.ymax, top + 1, size.height) - top,
                     edge(place.xmax, left + 1, size.width) - left};
  framing.crop = framing.crop.moved(-top, -left);
  return framing;
}

void add_fields(const Objects& objects, const BoxRule& rule, const Framing& framing, Size stored,
                Index row, std::vector<float>& values) {
  const Box view = view_of(framing, stored);
  std::vector<float> areas{in_pixels(view, stored).area()};
  for (const Annotations::Object& object : objects) {
    const Box whole = object.box.in_fractions_of(view);
    const float share = whole.share_in(kWholeImage);
    const bool has_centre =
        std::max(std::abs(whole.centre_x() - 0.5F), std::abs(whole.centre_y() - 0.5F)) <= 0.5F;
    if (share <= rule.least_share || (rule.needs_centre && !has_centre)) continue;
    Box box = whole.within(kWholeImage);
    if (framing.mirrored) box = {1 - box.xmax, box.ymin, 1 - box.xmin, box.ymax};
    append_row(values, ops::ObjectRow{static_cast<float>(row), static_cast<float>(object.label),
                                      static_cast<float>(object.instance), box,
                                      object.is_difficult ? 1.0F : 0.0F});
    areas.push_back(object.area * share);
  }
  values.resize(rule.most_boxes * ops::kValuesOf<ops::ObjectRow>, ops::kUnused);
  areas.resize(1 + rule.most_boxes, ops::kUnused);
  values.insert(values.end(), areas.begin(), areas.end());
}

}  // namespace

ops::SampleWindow augment_with_boxes(const Picture& picture, const Annotations& annotations,
                                     const caffe::Transform& transform, const Random& random,
                                     Index row, const Pixels& out, std::vector<float>& values) {
  const auto& rule = std::get<BoxRule>(transform.annotations);
  const Objects& objects = annotations.objects;
  if (std::ssize(objects) > rule.most_boxes) {
    fail("it has {} boxes; raise max_boxes of annotated_data_param, which is {}", objects.size(),
         rule.most_boxes);
  }
  const Size stored = picture.format().size;
  const Framing usual = draw_framing(transform, stored, random);
  const bool zooms = rule.expand_probability > 0 || !rule.samplers.empty();
  const Framing framing = zooms ? zoomed(usual, draw_view(rule, objects, random), stored) : usual;
  paint(picture, transform, framing, random, out);
  add_fields(objects, rule, framing, stored, row, values);
  return window_of(transform, usual);
}

}  // namespace learner::data
