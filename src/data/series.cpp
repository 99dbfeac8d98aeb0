#include "data/series.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "data/sheet_rows.hpp"
#include "data/time_order.hpp"
#include "data/written_numbers.hpp"
#include "data/written_times.hpp"

namespace learner {
namespace {

using Param = caffe::CSVDataParameter;
using Row = Sheet::Row;
using Columns = std::vector<std::size_t>;

bool is_any_number(std::string_view cell) {
  return written_number(cell, '.') || written_number(cell, ',');
}

bool is_any_time(std::string_view cell) {
  return written_time(cell, false) || written_time(cell, true) || is_any_number(cell);
}

// Perhaps a mistyped one.
bool is_value(std::string_view cell) { return starts_as_number(cell) || is_any_time(cell); }

std::string shown(std::string_view cell) { return '"' + printable(cell.substr(0, 100)) + '"'; }

class Table {
 public:
  Table(std::string_view text, const Param& param) : sheet_(read_sheet(text)), param_(param) {
    take_header();
    choose_time();
    inputs_ = columns_named(param.input());
    for (std::size_t i = 0; param.input().empty() && i < header_.cells.size(); ++i) {
      if (i != time_ && i != clock_ && !header_[i].empty()) inputs_.push_back(i);
    }
    if (inputs_.empty()) fail("it has no column beside the time");
    targets_ = param.target().empty() ? inputs_ : columns_named(param.target());
    if (!param.has_time_column() &&
        std::ranges::count(inputs_, time_) + std::ranges::count(targets_, time_) > 0) {
      fail(
          "the column {} is taken as the time, but is read as values, so set time_column; row "
          "numbers will do",
          shown(header_[time_]));
    }
    mark_ = decimal_mark();
    check_row_numbers();
  }

  Series series() const {
    const RowTimes times = read_times();
    Series series;
    const std::vector<std::size_t> order = times.order();
    for (const std::size_t row : order) {
      series.lines.push_back(rows_[row].line);
      series.times.push_back(times.values[row]);
    }
    for (const std::size_t column : inputs_) series.inputs.push_back(read_column(column, order));
    for (const std::size_t column : targets_) series.targets.push_back(read_column(column, order));
    std::vector<std::string> names;
    for (const std::size_t column : inputs_) names.push_back(shown(header_[column]));
    series.columns =
        fmt::format("the time in column {} and the inputs {}", time_ + 1, join_first(names, ", "));
    return series;
  }

 private:
  // The row with the names that the layer gives. Otherwise it is the last of the widest rows above
  // the first time, with no number and the fewest empty cells if there is a choice.
  std::vector<Row>::iterator find_header() {
    const auto has_names = [&](const Row& row) {
      const auto has = [&](const std::string& name) { return find(row, name) < row.cells.size(); };
      return (!param_.has_time_column() || has(param_.time_column())) &&
             std::ranges::all_of(param_.input(), has) && std::ranges::all_of(param_.target(), has);
    };
    const auto is_wide = [](const Row& row) { return row.cells.size() > 1; };
    if (!has_names({})) {
      const auto found = std::ranges::find_if(
          rows_, [&](const Row& row) { return is_wide(row) && has_names(row); });
      if (found != rows_.end()) return found;
    }
    const auto starts_with_time = [](const Row& row) { return is_value(row[0]); };
    auto best = std::ranges::find_if(
        rows_, [&](const Row& row) { return is_wide(row) && !starts_with_time(row); });
    if (best == rows_.end())
      fail("it has no header of two or more cells, parted by commas, semicolons or tabs");
    if (std::any_of(rows_.begin(), best, [&](const Row& row) {
          return row.cells.size() >= best->cells.size() && is_any_time(row[0]) &&
                 is_any_number(row[1]);
        })) {
      fail("it has values above line {}, which is taken as its header; put the headings first",
           best->line);
    }
    const auto merit = [](const Row& row) {
      return std::tuple(row.cells.size(), std::ranges::none_of(row.cells, is_value),
                        -std::ranges::count(row.cells, ""));
    };
    for (auto row = best; row != rows_.end() && !(is_wide(*row) && starts_with_time(*row)); ++row) {
      if (merit(*row) >= merit(*best)) best = row;
    }
    return best;
  }

  // Titles may stand above the header, and units below it.
  void take_header() {
    const auto header = find_header();
    const auto has_value = [](const Row& row) {
      return starts_as_number(row[0]) || std::ranges::any_of(row.cells, is_any_time);
    };
    const auto first = std::find_if(header + 1, rows_.end(), has_value);
    header_ = *header;
    rows_.erase(rows_.begin(), first);
    std::erase_if(rows_, [&](const Row& row) { return row.cells == header_.cells; });
    for (const Row& row : rows_) {
      if (row.cells.size() <= header_.cells.size()) continue;
      fail("line {} has {} cells, but the header in line {} has {}", row.line, row.cells.size(),
           header_.line, header_.cells.size());
    }
    if (rows_.empty()) fail("it has no values below its header in line {}", header_.line);
  }

  void choose_time() {
    const auto is_date = [&](std::size_t column) {
      return is_any_time(rows_[0][column]) && !is_any_number(rows_[0][column]);
    };
    const auto has_clock = [&](std::size_t column) {
      return rows_[0][column].find(':') != std::string_view::npos;
    };
    for (std::size_t column = rows_[0].cells.size(); column-- > 0;) {
      if (is_date(column)) time_ = column;
    }
    if (param_.has_time_column()) time_ = column_named(param_.time_column());
    const bool has_only_clock = is_date(time_ + 1) && rows_[0][time_ + 1].find(':') <= 2;
    if (is_date(time_) && !has_clock(time_) && has_only_clock) clock_ = time_ + 1;
  }

  // pandas writes its row numbers first, with no heading, and the time after them.
  void check_row_numbers() const {
    const auto is_named = [&](const std::string& name) { return find(header_, name) == 1; };
    if (param_.has_time_column() || time_ > 0 || !header_[0].empty() ||
        !is_any_number(rows_[0][0]) || std::ranges::any_of(param_.input(), is_named) ||
        std::ranges::any_of(param_.target(), is_named)) {
      return;
    }
    const auto does_not_fall = [&](const Row& above, const Row& below) {
      const std::optional<double> later = written_number(above[1], mark_);
      const std::optional<double> earlier = written_number(below[1], mark_);
      return !later || !earlier || *earlier >= *later;
    };
    if (rows_.size() < 3 || std::ranges::adjacent_find(rows_, does_not_fall) != rows_.end()) return;
    fail(
        R"(the column {} falls, and may be the time; set time_column to it, or to "" for the row numbers)",
        shown(header_[1]));
  }

  std::string time_of(const Row& row) const {
    return clock_ ? fmt::format("{} {}", row[time_], row[*clock_]) : std::string(row[time_]);
  }

  // Case counts only where it tells two headings apart.
  static std::size_t find(const Row& header, const std::string& name) {
    const std::string wanted = composed(trim(name));
    auto found = std::ranges::find(header.cells, wanted);
    if (found == header.cells.end())
      found = std::ranges::find(header.cells, to_lower(wanted), to_lower);
    return found - header.cells.begin();
  }

  std::size_t column_named(const std::string& name) const {
    const std::size_t column = find(header_, name);
    if (column == header_.cells.size()) {
      fail("it has no column {} among the headings in line {} ({}){}", shown(name), header_.line,
           printable(join_first(header_.cells, ", ")), did_you_mean(name, header_.cells));
    }
    if (std::ranges::count(header_.cells, header_[column]) > 1)
      fail("two columns are headed {}", shown(name));
    return column;
  }

  Columns columns_named(const google::protobuf::RepeatedPtrField<std::string>& names) const {
    Columns columns;
    for (const std::string& name : names) columns.push_back(column_named(name));
    return columns;
  }

  // The first number that shows it decides for all.
  char decimal_mark() const {
    const std::string& given = param_.decimal_mark();
    if (given == "." || given == ",") return given[0];
    if (!given.empty()) fail(R"(decimal_mark is {}; use "." or ",")", shown(given));
    Columns used = inputs_;
    used.insert(used.end(), targets_.begin(), targets_.end());
    std::string doubt;
    for (const Row& row : rows_) {
      for (const std::size_t column : used) {
        const std::string_view marks = decimal_marks_of(row[column]);
        if (marks.empty() || !is_any_number(row[column])) continue;
        if (marks.size() == 1) return marks[0];
        if (doubt.empty()) doubt = fmt::format("line {} has {}", row.line, shown(row[column]));
      }
    }
    if (doubt.empty() || sheet_.separator == ',') return '.';
    fail(R"({}, whose mark may part a fraction or thousands; set decimal_mark to "." or ",")",
         doubt);
  }

  Series::Column read_column(std::size_t column, const std::vector<std::size_t>& order) const {
    Series::Column values;
    for (const std::size_t i : order) {
      const std::string_view cell = rows_[i][column];
      const std::optional<double> value = written_number(cell, mark_);
      values.push_back(value ? static_cast<float>(*value) : NAN);
      if (std::isfinite(values.back()) || is_missing(cell)) continue;
      fail("line {} has {} under {}, which is no number{}", rows_[i].line, shown(cell),
           shown(header_[column]),
           is_any_number(cell) ? fmt::format(" with the decimal mark \"{}\"", mark_)
           : is_any_time(cell) ? "; if that is the time, set time_column"
                               : "; correct it, or list the columns to read as `input`");
    }
    if (std::ranges::none_of(values, [](float value) { return std::isfinite(value); }))
      fail("the column {} is empty", shown(header_[column]));
    return values;
  }

  // Up to the first row that `read` cannot read.
  template <class Read>
  RowTimes times_by(const Read& read) const {
    RowTimes times{{}, time_of(rows_[0]).find(':') != std::string::npos};
    for (const Row& row : rows_) {
      const std::optional<double> time = read(time_of(row));
      if (!time) break;
      times.values.push_back(*time);
    }
    return times;
  }

  bool is_whole(const RowTimes& times) const { return times.values.size() == rows_.size(); }

  // Only a date with its whole year is surely read right. Any other time that is out of order may
  // be misread, or no time at all.
  RowTimes checked_order(RowTimes times) const {
    const std::string_view first = rows_[0][time_];
    const std::string_view date = first.substr(0, first.find(':'));
    const auto is_digit = [](char c, char) { return c >= '0' && c <= '9'; };
    const bool has_year = !is_any_number(first) &&
                          std::search_n(date.begin(), date.end(), 4, '0', is_digit) != date.end();
    if (has_year || times.is_in_order()) return times;
    const Row& row = rows_[times.first_out_of_order()];
    fail(
        "line {} has {} under {}, which is out of order; set time_column, sort the rows, or write "
        "dates with their whole year",
        row.line, shown(time_of(row)), shown(header_[time_]));
  }

  // Only the order of the times counts, so dates may be in doubt if that is not.
  RowTimes read_times() const {
    const auto as_dates = [&](bool day_first) {
      return times_by([&](std::string_view cell) { return written_time(cell, day_first); });
    };
    std::vector<RowTimes> readings;
    for (const char mark : {mark_, mark_ == '.' ? ',' : '.'}) {
      readings = {times_by([&](std::string_view cell) { return written_number(cell, mark); })};
      if (!is_whole(readings[0])) continue;
      if (readings[0].is_in_order()) return readings[0];
      RowTimes months = as_dates(true);  // Such as 12.2020.
      return is_whole(months) && months.is_in_order() ? months : checked_order(readings[0]);
    }
    for (const bool day_first : {true, false}) {
      if (!param_.has_day_first() || day_first == param_.day_first())
        readings.push_back(as_dates(day_first));
    }
    std::ranges::stable_sort(readings, std::greater(),
                             [](const RowTimes& times) { return times.values.size(); });
    const std::vector<double>& best = readings[0].values;
    if (!is_whole(readings[0])) {
      const Row& row = rows_[best.size()];
      fail(
          "line {} has {} under {}, which is no time, or unlike those above it; correct it, or set "
          "time_column",
          row.line, shown(time_of(row)), shown(header_[time_]));
    }
    if (is_whole(readings[1]) && readings[0].order() != readings[1].order()) {
      const Row& row = rows_[std::ranges::mismatch(best, readings[1].values).in1 - best.begin()];
      fail("line {} has {}, which may start with the day or the month; set day_first", row.line,
           shown(row[time_]));
    }
    return checked_order(readings[0]);
  }

  Sheet sheet_;
  std::vector<Row>& rows_ = sheet_.rows;
  const Param& param_;
  Row header_{};
  std::size_t time_ = 0;
  std::optional<std::size_t> clock_;  // The times of day, if they have a column of their own.
  Columns inputs_, targets_;
  char mark_ = '.';
};

}  // namespace

Series read_series(std::string_view text, const Param& param) {
  return Table(text, param).series();
}

}  // namespace learner
