#include "data/sheet_rows.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "data/written_numbers.hpp"

namespace learner {
namespace {

class Reader {
 public:
  Reader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  std::vector<Sheet::Row> rows(std::size_t most) {
    std::vector<Sheet::Row> all;
    bool is_at_top = true;
    for (; !rest_.empty() && all.size() < most; ++line_) {
      // NumPy writes the header as a comment.
      const bool is_comment = take("# ");
      is_at_top = is_at_top && is_comment;
      Sheet::Row row{line_, {cell()}};
      while (take({&separator_, 1})) row.cells.push_back(cell());
      take("\r");
      take("\n");
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty() && (is_at_top || !is_comment)) all.push_back(std::move(row));
    }
    return all;
  }

 private:
  bool take(std::string_view start) {
    const bool is_there = rest_.starts_with(start);
    if (is_there) rest_.remove_prefix(start.size());
    return is_there;
  }

  std::string_view take_until(std::string_view marks) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(marks));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    std::string text;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (take("\"")) {
      const int first_line = line_;
      while (true) {
        text += take_until("\"");
        if (!take("\"")) fail("the quote that opens in line {} is never closed", first_line);
        if (!take("\"")) break;
        text += '"';
      }
      line_ += static_cast<int>(std::ranges::count(text, '\n'));
    }
    text += take_until(std::string{separator_, '\r', '\n'});
    return without_spaces_around(composed(text));
  }

  std::string_view rest_;
  const char separator_;
  int line_ = 1;
};

// It must split most rows, and a header; a column of text may hold any mark.
bool separates(std::string_view text, char separator) {
  constexpr std::size_t kTriedRows = 200;
  const auto is_split = [](const Sheet::Row& row) { return row.cells.size() > 1; };
  const auto may_be_header = [&](const Sheet::Row& row) {
    return is_split(row) && !starts_as_number(row[0]);
  };
  try {
    const std::vector<Sheet::Row> rows = Reader(text, separator).rows(kTriedRows);
    return 2 * std::ranges::count_if(rows, is_split) > std::ssize(rows) &&
           std::ranges::any_of(rows, may_be_header);
  } catch (const Error&) {
    return false;
  }
}

// Commas come last, because they may also be within the numbers.
char separator_of(std::string_view text) {
  for (const char tried : {'\t', ';', '|'}) {
    if (separates(text, tried)) return tried;
  }
  return ',';
}

}  // namespace

Sheet read_sheet(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) fail("it is not text; save it as CSV");
  const char separator = separator_of(text);
  return {separator, Reader(text, separator).rows(SIZE_MAX)};
}

}  // namespace learner
