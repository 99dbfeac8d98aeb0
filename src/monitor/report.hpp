#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/class_counts.hpp"
#include "monitor/records.hpp"
#include "monitor/run_folder.hpp"

namespace learner::monitor {

// Escapes a user's text for an HTML element, or for an attribute in double quotes.
std::string escaped(std::string_view text);

// Cells are text. The first row is the heading.
std::string html_table(const std::vector<std::vector<std::string>>& rows);

// Each run has its own colour, until the colours run out.
std::string_view run_colour(std::size_t run);

// A coloured mark, and then text.
std::string legend_entry(std::string_view colour, std::string_view text);

struct Curve {
  struct Point {
    double step, value;
  };

  std::size_t run;
  std::vector<Point> points = {};  // Only finite points, ordered by step. There is at least one.
};

// A figure with an SVG plot. A long curve is drawn as the means of neighbouring points.
std::string chart(const std::string& title, const std::vector<Curve>& curves);

// It reads the records of the mistakes, for their pictures.
Confusion confusion_of(const engine::ClassResults& results, std::string weights,
                       std::vector<std::string> names);

// A line for each class that has samples.
std::vector<std::string> class_lines(const Confusion& confusion);

// A row for each label, and a column for each prediction.
std::string confusion_csv(const Confusion& confusion);

// Accuracies, the matrix or, for many classes, its largest entries, and the worst mistakes.
std::string confusion_html(const Confusion& confusion);

// One HTML page that needs no other file, and runs no script.
std::string report_page(const std::vector<Run>& runs);

}  // namespace learner::monitor
