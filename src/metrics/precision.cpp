#include "metrics/precision.hpp"

#include <algorithm>
#include <numeric>

namespace learner::metrics {

double average_precision(Verdicts verdicts, Averaging averaging) {
  std::ranges::stable_sort(verdicts.found, std::greater(), &Verdicts::Found::score);
  std::vector<double> precisions;  // At each hit.
  double seen = 0;
  for (const Verdicts::Found& found : verdicts.found) {
    ++seen;
    if (found.is_hit) precisions.push_back(static_cast<double>(precisions.size() + 1) / seen);
  }
  if (averaging != Averaging::integral) {
    std::partial_sum(precisions.rbegin(), precisions.rend(), precisions.rbegin(),
                     [](double a, double b) { return std::max(a, b); });
  }
  const auto truths = static_cast<double>(verdicts.truths);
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

double recall(const Verdicts& verdicts) {
  const auto hits = std::ranges::count(verdicts.found, true, &Verdicts::Found::is_hit);
  return static_cast<double>(hits) / static_cast<double>(verdicts.truths);
}

}  // namespace learner::metrics
