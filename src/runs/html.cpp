#include "runs/html.hpp"

#include <fmt/format.h>

#include <array>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace learner::runs {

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
  // Okabe and Ito's, which colour-blind readers tell apart.
  constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#808080"};
  return kColours.at(run % kColours.size());
}

std::string legend_entry(std::string_view colour, std::string_view text) {
  return fmt::format(R"(<span class=key><i style="background:{}"></i>{}</span>)", colour,
                     escaped(text));
}

}  // namespace learner::runs
