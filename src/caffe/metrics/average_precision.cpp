#include "caffe/metrics/average_precision.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace learner::caffe::metrics {
namespace {

bool is_of(CocoFigure::Sizes sizes, double area) {
  constexpr std::array<std::array<double, 2>, 4> kBounds{
      {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};
  const auto [least, most] = kBounds.at(static_cast<std::size_t>(sizes));
  return area >= least && area <= most;
}

// A detection matches the most similar free ground truth, and an ignored one only if there is no
// other.
void match_as_coco(const Scene& scene, const CocoFigure& figure, double threshold,
                   Matches& matches) {
  const auto counts = [&](const Scene::Truth& truth) {
    return !truth.is_ignored && is_of(figure.sizes, truth.area);
  };
  matches.truths += std::ranges::count_if(scene.truths, counts);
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
      matches.found.push_back({found.score, is_hit});
  }
}

}  // namespace

double average_precision(Matches matches, Averaging averaging) {
  std::ranges::stable_sort(matches.found, std::greater(), &Matches::Found::score);
  std::vector<double> precisions;  // At each hit.
  double seen = 0;
  for (const Matches::Found& found : matches.found) {
    ++seen;
    if (found.is_hit) precisions.push_back(static_cast<double>(precisions.size() + 1) / seen);
  }
  if (averaging != Averaging::integral) {
    std::partial_sum(precisions.rbegin(), precisions.rend(), precisions.rbegin(),
                     [](double a, double b) { return std::max(a, b); });
  }
  const auto truths = static_cast<double>(matches.truths);
  if (averaging <= Averaging::max_integral)
    return std::accumulate(precisions.begin(), precisions.end(), 0.0) / truths;

  const bool is_coco = averaging == Averaging::coco;
  const int points = is_coco ? 101 : 11;
  // Each rounds as its protocol's tools do: in the SSD fork, 7 hits of 10 fall short of 0.7.
  const auto recall_of = [&](std::size_t hits) -> double {
    const double exact = static_cast<double>(hits) / truths;
    return is_coco ? exact : static_cast<float>(exact);
  };
  double sum = 0;
  std::size_t hit = 0;
  for (int i = 0; i < points; ++i) {
    const double wanted = is_coco ? i * 0.01 : i / 10.0;
    while (hit < precisions.size() && recall_of(hit + 1) < wanted) ++hit;
    if (hit < precisions.size()) sum += precisions[hit];
  }
  return sum / points;
}

double recall(const Matches& matches) {
  const auto hits = std::ranges::count(matches.found, true, &Matches::Found::is_hit);
  return static_cast<double>(hits) / static_cast<double>(matches.truths);
}

double coco_figure(std::span<const std::vector<Scene>> classes, const CocoFigure& figure) {
  constexpr int kThresholds = 10;
  double sum = 0;
  int terms = 0;
  for (const std::vector<Scene>& scenes : classes) {
    for (int i = 0; i < (figure.threshold > 0 ? 1 : kThresholds); ++i) {
      const double threshold = figure.threshold > 0 ? figure.threshold : 0.5 + 0.05 * i;
      Matches matches;
      for (const Scene& scene : scenes) match_as_coco(scene, figure, threshold, matches);
      if (matches.truths == 0) break;
      ++terms;
      sum += figure.kind == CocoFigure::Kind::recall
                 ? recall(matches)
                 : average_precision(std::move(matches), Averaging::coco);
    }
  }
  return terms == 0 ? -1 : sum / terms;
}

}  // namespace learner::caffe::metrics
