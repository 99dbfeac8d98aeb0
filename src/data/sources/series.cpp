#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/sources/cells.hpp"
#include "data/sources/table.hpp"

namespace learner::data {
namespace {

using Param = caffe::CSVDataParameter;

constexpr std::size_t kMaxTableBytes = std::size_t{256} << 20;
constexpr std::size_t kRowsForLayout = 1000;

// A column's text. It is converted to numbers only when the whole table has shown its number
// format.
class Cells {
 public:
  void add(std::string_view cell) {
    text_ += cell;
    ends_.push_back(static_cast<std::uint32_t>(text_.size()));
  }
  std::string_view operator[](std::size_t row) const {
    const std::uint32_t start = row == 0 ? 0 : ends_[row - 1];
    return std::string_view(text_).substr(start, ends_[row] - start);
  }

 private:
  std::string text_;
  std::vector<std::uint32_t> ends_;
};

class Table {
 public:
  Table(const Param& param, const std::vector<std::string>& trained)
      : param_(param), trained_(trained) {}

  void add(CsvRow row) {
    if (has_layout_) return keep(row);
    head_.push_back(std::move(row));
    if (head_.size() == kRowsForLayout) settle_layout();
  }

  wire::Series series(char separator) {
    if (!has_layout_) settle_layout();
    mark_ = decimal_mark(separator);
    const RowTimes file_times = read_times();
    const std::vector<std::size_t> order = file_times.order();
    wire::Series series;
    RowTimes times{{}, file_times.has_clock, file_times.has_dates};
    for (const std::size_t row : order) {
      series.add_lines(lines_[row]);
      times.values.push_back(file_times.values[row]);
    }
    if (const std::vector<std::size_t> repeats = times.repeats();
        repeats.size() > 1 + order.size() / kRowsForEachRepeat) {
      fail("it has {} repeated, first in line {}; give each series a column, or set time_column",
           counted(std::ssize(repeats), "time"), lines_[order[repeats.front()]]);
    }
    for (const std::size_t row : param_.span_gaps() ? std::vector<std::size_t>() : times.gaps())
      series.add_gaps(static_cast<int>(row));
    std::vector<std::string> names;
    for (const std::size_t column : layout_.inputs) {
      read_column(column, order, *series.add_inputs());
      names.push_back(layout_.heading(column));
      series.add_input_headings(std::string(layout_.header[column]));
    }
    for (const std::size_t column : layout_.targets)
      read_column(column, order, *series.add_targets());
    series.set_description(fmt::format("the time in column {} and the inputs {}", layout_.time + 1,
                                       join_first(names, ", ")));
    return series;
  }

 private:
  // A few equal times are mistakes; many mean that the table has several series.
  static constexpr std::size_t kRowsForEachRepeat = 20;

  void settle_layout() {
    layout_ = find_layout(head_, param_, trained_);
    has_layout_ = true;
    for (const std::size_t column : layout_.inputs) columns_[column];
    for (const std::size_t column : layout_.targets) columns_[column];
    for (const CsvRow& row : std::exchange(head_, {})) keep(row);
  }

  void keep(const CsvRow& row) {
    const CsvRow& header = layout_.header;
    if (row.cells == header.cells) return;
    if (row.cells.size() > header.cells.size()) {
      fail("line {} has {} cells, but the header in line {} has {}", row.line, row.cells.size(),
           header.line, header.cells.size());
    }
    // Nothing shows which cell was left out, unless the row has only its time.
    if (row.width <= columns_.rbegin()->first && row.cells.size() > (layout_.clock ? 2U : 1U)) {
      fail(
          "line {} has {}, but the header in line {} has {}; write an empty cell for a missing "
          "value",
          row.line, counted(static_cast<Index>(row.width), "cell"), header.line,
          header.cells.size());
    }
    lines_.push_back(row.line);
    times_.add(layout_.clock ? fmt::format("{} {}", row[layout_.time], row[*layout_.clock])
                             : std::string(row[layout_.time]));
    for (auto& [column, cells] : columns_) cells.add(row[column]);
  }

  // The decimal mark of the whole table is that of the first number in which it is unambiguous.
  char decimal_mark(char separator) const {
    const std::string& given = param_.decimal_mark();
    if (given == "." || given == ",") return given[0];
    if (!given.empty()) fail(R"(decimal_mark is {}; use "." or ",")", shown_cell(given));
    std::string doubt;
    for (std::size_t row = 0; row < lines_.size(); ++row) {
      for (const auto& [column, cells] : columns_) {
        const std::string_view marks = decimal_marks_of(cells[row]);
        if (marks.empty() || !any_number(cells[row])) continue;
        if (marks.size() == 1) return marks[0];
        if (doubt.empty())
          doubt = fmt::format("line {} has {}", lines_[row], shown_cell(cells[row]));
      }
    }
    if (doubt.empty() || separator == ',') return '.';
    fail(
        R"({}, which may have a decimal mark or a thousands separator; set decimal_mark to "." or ",")",
        doubt);
  }

  void read_column(std::size_t column, const std::vector<std::size_t>& order,
                   wire::Series::Column& read) const {
    const Cells& cells = columns_.at(column);
    read.mutable_values()->Reserve(static_cast<int>(order.size()));
    for (const std::size_t row : order) {
      const std::string_view cell = cells[row];
      const auto value = static_cast<float>(written_number(cell, mark_).value_or(NAN));
      read.add_values(value);
      if (std::isfinite(value) || is_missing(cell)) continue;
      const bool is_time = TimeReader(true).read(cell) || TimeReader(false).read(cell);
      fail("line {} has {} in the column {}, which is not a number{}", lines_[row],
           shown_cell(cell), layout_.heading(column),
           any_number(cell) ? fmt::format(" with the decimal mark \"{}\"", mark_)
           : is_time        ? "; if that is the time, set time_column"
                            : "; correct it, or list the columns to read as `input`");
    }
    if (std::ranges::none_of(read.values(), [](float value) { return std::isfinite(value); }))
      fail("the column {} is empty", layout_.heading(column));
  }

  // Up to the first row that `read` cannot read.
  template <class Read>
  RowTimes times_by(const Read& read) const {
    RowTimes times{{}, times_[0].find(':') != std::string::npos};
    for (std::size_t row = 0; row < lines_.size(); ++row) {
      const std::optional<double> time = read(times_[row]);
      if (!time) break;
      times.values.push_back(*time);
    }
    return times;
  }

  RowTimes as_dates(TimeReader& reader) const {
    RowTimes times = times_by([&](std::string_view cell) { return reader.read(cell); });
    times.has_dates = true;
    return times;
  }

  // Periods are counted, with as many in a year as its last one shows.
  RowTimes as_periods() const {
    constexpr Index kWeeks = 52;
    Index least = 1;
    Index most = 0;
    std::map<Index, Index> last_of_year;
    RowTimes read = times_by([&](std::string_view cell) -> std::optional<double> {
      const auto period = period_of(cell);
      if (!period) return std::nullopt;
      least = std::min(least, period->second);
      most = std::max(most, last_of_year[period->first] =
                                std::max(last_of_year[period->first], period->second));
      return 0;
    });
    if (!is_whole(read)) return read;
    std::map<Index, Index> starts;
    Index extra = 0;  // Some years have a 53rd week.
    for (const auto& [year, last] : last_of_year) {
      const Index usual = most == kWeeks + 1 ? kWeeks : most;
      starts[year] = year * (usual - least + 1) + extra;
      extra += std::max<Index>(last - usual, 0);
    }
    return times_by([&](std::string_view cell) {
      const auto [year, part] = period_of(cell).value_or(std::pair<Index, Index>());
      return std::optional<double>(starts[year] + part);
    });
  }

  bool is_whole(const RowTimes& times) const { return times.values.size() == lines_.size(); }

  [[noreturn]] void refuse_time(std::size_t row, std::string_view complaint) const {
    fail("line {} has {} in the column {}, which {}", lines_[row], shown_cell(times_[row]),
         layout_.heading(layout_.time), complaint);
  }

  // Only a date with a full year is certain to be parsed correctly. Any other time that is out of
  // order may be misread, or may not be a time at all.
  RowTimes checked_order(RowTimes times) const {
    const std::string_view date = times_[0].substr(0, times_[0].find(':'));
    const auto is_digit = [](char c, char) { return c >= '0' && c <= '9'; };
    const bool has_year = !any_number(times_[0]) &&
                          std::search_n(date.begin(), date.end(), 4, '0', is_digit) != date.end();
    if (has_year || times.is_in_order()) return times;
    refuse_time(
        times.first_out_of_order(),
        "is out of order; set time_column, sort the rows, or write dates with their whole year");
  }

  // 20200131 and 12.2020 are dates, though they are numbers too.
  RowTimes numbers_or_dates(const RowTimes& numbers) const {
    const std::string_view first = times_[0];
    const bool is_packed = parse_integer(first) && first.size() % 2 == 0 && first.size() >= 6 &&
                           first.size() != 10 &&
                           (first.starts_with("19") || first.starts_with("20"));
    if (numbers.is_in_order() && !is_packed) return numbers;
    TimeReader reader(true);
    const RowTimes dates = as_dates(reader);
    return is_whole(dates) && dates.is_in_order() ? dates : checked_order(numbers);
  }

  RowTimes read_times() const {
    for (const char mark : {mark_, mark_ == '.' ? ',' : '.'}) {
      const RowTimes numbers =
          times_by([&](std::string_view cell) { return written_number(cell, mark); });
      if (is_whole(numbers)) return numbers_or_dates(numbers);
    }
    TimeReader reader(!param_.has_day_first() || param_.day_first());
    RowTimes best = as_dates(reader);
    if (!param_.has_day_first() && (reader.has_chosen() || !is_whole(best))) {
      TimeReader month_first(false);
      RowTimes other = as_dates(month_first);
      if (is_whole(best) && is_whole(other)) return checked_order(surer_of(best, other));
      if (other.values.size() > best.values.size()) best = std::move(other);
    }
    if (is_whole(best)) return checked_order(best);
    if (const RowTimes periods = as_periods(); is_whole(periods)) return checked_order(periods);
    refuse_time(best.values.size(),
                "is not a time, or has a different format from the times above it; correct it, or "
                "set time_column");
  }

  // If both readings are in order, the correct one has fewer gaps.
  RowTimes surer_of(const RowTimes& day_first, const RowTimes& month_first) const {
    const std::vector<std::size_t> order = day_first.order();
    if (order != month_first.order()) {
      const std::size_t row = std::ranges::mismatch(day_first.values, month_first.values).in1 -
                              day_first.values.begin();
      fail("line {} has {}, which may start with the day or the month; set day_first", lines_[row],
           shown_cell(times_[row]));
    }
    const auto gaps_of = [&](RowTimes times) {
      std::ranges::sort(times.values);
      return times.gaps().size();
    };
    return gaps_of(month_first) < gaps_of(day_first) ? month_first : day_first;
  }

  const Param& param_;
  const std::vector<std::string>& trained_;
  std::vector<CsvRow> head_;
  bool has_layout_ = false;
  TableLayout layout_;
  std::vector<int> lines_;
  Cells times_;
  std::map<std::size_t, Cells> columns_;
  char mark_ = '.';
};

}  // namespace

wire::Series read_series(const Path& file, const Param& param,
                         const std::vector<std::string>& trained) {
  Table table(param, trained);
  const char separator =
      read_csv_rows(file, {param.encoding(), "csv_data_param.encoding"}, kMaxTableBytes,
                    [&](CsvRow row) { table.add(std::move(row)); });
  return with_context(file, [&] { return table.series(separator); });
}

}  // namespace learner::data
