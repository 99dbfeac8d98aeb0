#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace learner {

// One image's line of a list. `text` points into the list's.
struct ListRow {
  // `wanted` is the kind of label that it lacks.
  [[noreturn]] void refuse(const Path& file, std::string_view wanted) const;

  int line;
  std::string_view text;
  std::string path, label;  // They may keep their quotes.
};

// Paths and labels stand apart by blanks, a comma or a semicolon. A title and a header may come
// first, and the header allows other columns. `file` is for messages.
enum class Labels { required, optional };
std::vector<ListRow> read_list_rows(std::string_view text, const Path& file,
                                    Labels labels = Labels::required);

// A spreadsheet or pandas may write the label 3 as "3.0".
std::optional<double> number_in(std::string_view label);
bool is_number(std::string_view label);

}  // namespace learner
