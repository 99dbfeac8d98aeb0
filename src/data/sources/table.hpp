#pragma once

#include <caffe.pb.h>
#include <learner.pb.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/text_file.hpp"

namespace learner::data {

// A row of a CSV file, as spreadsheets and programs save it.
struct CsvRow {
  // Empty beyond the last cell.
  std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }

  int line;
  std::vector<std::string> cells;  // Unquoted and trimmed.
  std::size_t width = 0;           // The number of cells in the file's row, including empty ones.
};

// The cells of one line.
std::vector<std::string> csv_cells(std::string_view line, char separator);

// Gives `take` each row as it is read, without the empty cells at its end. Empty rows, and comments
// below the first other row, are left out. It finds the separator, which it returns: a tab,
// semicolon, bar or comma.
char read_csv_rows(const Path& file, const Encoding& encoding, std::size_t max_bytes,
                   const std::function<void(CsvRow)>& take);

// The columns of a table that a CSVData layer reads.
struct TableLayout {
  std::string heading(std::size_t column) const;

  CsvRow header{};
  std::size_t time = 0;
  std::optional<std::size_t> clock;  // The times of day, if they have a column of their own.
  std::vector<std::size_t> inputs, targets;
};

// Finds the layout from the table's first rows, and leaves only the rows with values in `rows`. If
// the layer lists no inputs, they take the order of the `trained` headings, provided that the
// headings are the same.
TableLayout find_layout(std::vector<CsvRow>& rows, const caffe::CSVDataParameter& param,
                        const std::vector<std::string>& trained);

// A cell for a message, in quotes.
std::string shown_cell(std::string_view cell);

// It holds only the columns that the layer reads, and never the whole file. `trained` is as for
// find_layout.
wire::Series read_series(const Path& file, const caffe::CSVDataParameter& param,
                         const std::vector<std::string>& trained);

}  // namespace learner::data
