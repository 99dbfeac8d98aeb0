#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace learner {

// The cells of a CSV file, as spreadsheets and programs save it.
struct Sheet {
  struct Row {
    // Empty beyond the last.
    std::string_view operator[](std::size_t column) const {
      return column < cells.size() ? std::string_view(cells[column]) : "";
    }

    int line;
    std::vector<std::string> cells;  // Unquoted and trimmed. The last is not empty.
  };

  char separator;
  std::vector<Row> rows;  // Without empty ones, and comments below the first other row.
};

// It finds the separator: a tab, semicolon, bar or comma.
Sheet read_sheet(std::string_view text);

}  // namespace learner
