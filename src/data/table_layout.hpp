#pragma once

#include <caffe.pb.h>

#include <optional>
#include <string>
#include <vector>

#include "data/csv_rows.hpp"

namespace learner {

// Where a table has what a CSVData layer reads.
struct TableLayout {
  std::string heading(std::size_t column) const;

  CsvRow header{};
  std::size_t time = 0;
  std::optional<std::size_t> clock;  // The times of day, if they have a column of their own.
  std::vector<std::size_t> inputs, targets;
};

// From the table's first rows, of which it leaves those with values. Inputs that the layer does not
// list take the order of the `trained` headings, if they are those.
TableLayout find_layout(std::vector<CsvRow>& rows, const caffe::CSVDataParameter& param,
                        const std::vector<std::string>& trained);

// A cell for a message, in quotes.
std::string shown_cell(std::string_view cell);

}  // namespace learner
