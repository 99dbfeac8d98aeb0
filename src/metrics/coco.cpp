#include "metrics/coco.hpp"

#include <algorithm>
#include <array>

#include "metrics/precision.hpp"

namespace learner::metrics {
namespace {

bool is_of(CocoFigure::Sizes sizes, double area) {
  constexpr std::array<std::array<double, 2>, 4> kBounds{
      {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};
  const auto [least, most] = kBounds.at(static_cast<std::size_t>(sizes));
  return area >= least && area <= most;
}

// A found thing takes the likest truth that is free, and an ignored one only for lack of another.
void judge(const Scene& scene, const CocoFigure& figure, double threshold, Verdicts& verdicts) {
  const auto counts = [&](const Scene::Truth& truth) {
    return !truth.is_ignored && is_of(figure.sizes, truth.area);
  };
  verdicts.truths += std::ranges::count_if(scene.truths, counts);
  std::vector<bool> is_taken(scene.truths.size());
  for (Index i = 0; i < std::min(std::ssize(scene.found), figure.most_found); ++i) {
    const Scene::Found& found = scene.found[i];
    const auto take = [&](bool among_counted) {
      Index best = -1;
      for (Index j = 0; j < std::ssize(scene.truths); ++j) {
        if (counts(scene.truths[j]) != among_counted || is_taken[j]) continue;
        if (found.likeness[j] >= (best < 0 ? threshold : found.likeness[best])) best = j;
      }
      if (best >= 0) is_taken[best] = !scene.truths[best].is_crowd;
      return best >= 0;
    };
    const bool is_hit = take(true);
    if (is_hit || (!take(false) && is_of(figure.sizes, found.area)))
      verdicts.found.push_back({found.score, is_hit});
  }
}

}  // namespace

double coco_figure(std::span<const std::vector<Scene>> classes, const CocoFigure& figure) {
  constexpr int kThresholds = 10;
  double sum = 0;
  int terms = 0;
  for (const std::vector<Scene>& scenes : classes) {
    for (int i = 0; i < (figure.threshold > 0 ? 1 : kThresholds); ++i) {
      const double threshold = figure.threshold > 0 ? figure.threshold : 0.5 + 0.05 * i;
      Verdicts verdicts;
      for (const Scene& scene : scenes) judge(scene, figure, threshold, verdicts);
      if (verdicts.truths == 0) break;
      ++terms;
      sum += figure.kind == CocoFigure::Kind::recall
                 ? recall(verdicts)
                 : average_precision(std::move(verdicts), Averaging::coco);
    }
  }
  return terms == 0 ? -1 : sum / terms;
}

}  // namespace learner::metrics
