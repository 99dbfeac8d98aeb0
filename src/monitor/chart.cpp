#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "monitor/report.hpp"

namespace learner::monitor {
namespace {

constexpr double kWidth = 360, kHeight = 210;
constexpr double kLeft = 50, kRight = kWidth - 20, kTop = 8, kBottom = kHeight - 22;
constexpr std::size_t kMostPoints = 600;
constexpr std::size_t kMostMarkedPoints = 30;

std::vector<Curve::Point> thinned(const std::vector<Curve::Point>& points) {
  const std::size_t each = (points.size() + kMostPoints - 1) / kMostPoints;
  std::vector<Curve::Point> means;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (i % each == 0) means.push_back({0, 0});
    const auto count = static_cast<double>(i % each + 1);
    means.back().step += (points[i].step - means.back().step) / count;
    means.back().value += (points[i].value - means.back().value) / count;
  }
  return means;
}

// A range that ends on round numbers, a few ticks apart.
struct Axis {
  Axis(double low, double high, double least_tick) {
    const double span = std::max({high - low, std::abs(high) * 1e-3, least_tick});
    const double unit = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double factor : {10, 5, 2, 1}) {
      if (span / (unit * factor) <= 5) tick = std::max(unit * factor, least_tick);
    }
    first = std::floor(low / tick) * tick;
    ticks = static_cast<int>(std::clamp(std::ceil((high - first) / tick), 1.0, 8.0));
  }

  double at(int number) const {
    const double value = first + tick * number;
    return std::abs(value) < tick / 2 ? 0 : value;
  }
  double share(double value) const { return (value - first) / (tick * ticks); }

  double first = 0, tick = 1;
  int ticks = 1;
};

double across(const Axis& axis, double step) { return kLeft + axis.share(step) * (kRight - kLeft); }
double down(const Axis& axis, double value) {
  return kBottom - axis.share(value) * (kBottom - kTop);
}

std::string grid(const Axis& steps, const Axis& values) {
  std::string svg;
  for (int i = 0; i <= values.ticks; ++i) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="3" text-anchor="end">{4:.5g}</text>)",
        kLeft, down(values, values.at(i)), kRight, kLeft - 5, values.at(i));
  }
  for (int i = 0; i <= steps.ticks; ++i) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:.0f}</text>)",
                       across(steps, steps.at(i)), kHeight - 6, steps.at(i));
  }
  return svg;
}

std::string line(const Curve& curve, const Axis& steps, const Axis& values) {
  std::string corners;
  std::string marks;
  for (const auto& [step, value] : curve.points) {
    corners += fmt::format("{:.1f},{:.1f} ", across(steps, step), down(values, value));
    if (curve.points.size() > kMostMarkedPoints) continue;
    marks += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.2"><title>step {:.0f}: {:g}</title></circle>)",
        across(steps, step), down(values, value), step, value);
  }
  return fmt::format(R"(<g fill="{0}"><polyline stroke="{0}" points="{1}"/>{2}</g>)",
                     run_colour(curve.run), corners, marks);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(composed(text))) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return safe;
}

std::string html_table(const std::vector<std::vector<std::string>>& rows) {
  std::string html = "<div class=scroll><table>";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}>{1}</{0}>", &row == &rows.front() ? "th" : "td", escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string_view run_colour(std::size_t run) {
  // Okabe and Ito's palette, which colour-blind readers can tell apart.
  constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#808080"};
  return kColours.at(run % kColours.size());
}

std::string legend_entry(std::string_view colour, std::string_view text) {
  return fmt::format(R"(<span class=key><i style="background:{}"></i>{}</span>)", colour,
                     escaped(text));
}

std::string chart(const std::string& title, const std::vector<Curve>& curves) {
  std::vector<Curve> drawn;
  std::string last_values;
  Curve::Point low{INFINITY, INFINITY};
  Curve::Point high{-INFINITY, -INFINITY};
  for (const Curve& curve : curves) {
    drawn.push_back({curve.run, thinned(curve.points)});
    for (const auto& [step, value] : drawn.back().points) {
      low = {std::min(low.step, step), std::min(low.value, value)};
      high = {std::max(high.step, step), std::max(high.value, value)};
    }
    last_values +=
        legend_entry(run_colour(curve.run), fmt::format("{:.5g}", curve.points.back().value));
  }
  const Axis steps(low.step, high.step, 1);
  const Axis values(low.value, high.value, low.value == 0 && high.value == 0 ? 1 : 1e-40);
  std::string svg = grid(steps, values);
  for (const Curve& curve : drawn) svg += line(curve, steps, values);
  return fmt::format(
      R"(<figure><figcaption><b>{0}</b>{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0} by step">{4}</svg></figure>)"
      "\n",
      escaped(title), last_values, kWidth, kHeight, svg);
}

}  // namespace learner::monitor
