#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/text_file.hpp"

namespace learner {

// A row of a CSV file, as spreadsheets and programs save it.
struct CsvRow {
  // Empty beyond the last.
  std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }

  int line;
  std::vector<std::string> cells;  // Unquoted and trimmed.
  std::size_t width = 0;           // How many cells it was written with, the empty ones too.
};

// The cells of one line.
std::vector<std::string> csv_cells(std::string_view line, char separator);

// Gives `take` each row as it is read, without the empty cells at its end. Empty rows, and comments
// below the first other row, are left out. It finds the separator, which it returns: a tab,
// semicolon, bar or comma.
char read_csv_rows(const Path& file, const Encoding& encoding, std::size_t max_bytes,
                   const std::function<void(CsvRow)>& take);

}  // namespace learner
