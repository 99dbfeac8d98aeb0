#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "caffe.pb.h"

namespace learner {

// The columns of a table that a CSVData layer reads, in the order of time. An empty cell is NaN.
struct Series {
  using Column = std::vector<float>;

  std::vector<int> lines;  // Of each row, in the file.
  std::vector<double> times;
  std::vector<Column> inputs, targets;
  std::string columns;  // Which were taken, for the log.
};

// Errors name the line, and not the file.
Series read_series(std::string_view text, const caffe::CSVDataParameter& param);

}  // namespace learner
