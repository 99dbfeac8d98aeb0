#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace learner::runs {

// A user's text, for an element or an attribute in double quotes.
std::string escaped(std::string_view text);

// Cells are text. The first row is the heading.
std::string html_table(const std::vector<std::vector<std::string>>& rows);

// Each run has a colour of its own, as far as they go.
std::string_view run_colour(std::size_t run);

// A coloured mark, and then text.
std::string legend_entry(std::string_view colour, std::string_view text);

}  // namespace learner::runs
