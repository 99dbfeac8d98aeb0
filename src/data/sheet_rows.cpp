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

  // They may end in empty cells.
  std::vector<Sheet::Row> rows(std::size_t most) {
    std::vector<Sheet::Row> all;
    bool is_at_top = true;
    for (; !rest_.empty() && all.size() < most; ++line_) {
      // NumPy writes the header as a comment.
      const bool is_comment = take(rest_, "# ");
      is_at_top = is_at_top && is_comment;
      Sheet::Row row{line_, {cell()}};
      while (take(rest_, {&separator_, 1})) row.cells.push_back(cell());
      take(rest_, "\r");
      take(rest_, "\n");
      const bool is_empty = std::ranges::all_of(row.cells, &std::string::empty);
      if (!is_empty && (is_at_top || !is_comment)) all.push_back(std::move(row));
    }
    return all;
  }

 private:
  std::string_view take_until(std::string_view marks) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(marks));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    std::string text;
    const bool is_padded = rest_.starts_with(' ');
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (take(rest_, "\"")) {
      const int first_line = line_;
      while (true) {
        text += take_until("\"");
        if (!take(rest_, "\"")) fail("the quote that opens in line {} is never closed", first_line);
        if (!take(rest_, "\"")) break;
        text += '"';
      }
      line_ += static_cast<int>(std::ranges::count(text, '\n'));
    }
    text += take_until(std::string{separator_, '\r', '\n'});
    if (is_padded && text == "-   ") return "0";  // As Excel's Comma Style writes it.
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
    return is_split(row) && std::ranges::none_of(split(row[0], ','), starts_as_number);
  };
  try {
    const std::vector<Sheet::Row> rows = Reader(text, separator).rows(kTriedRows);
    return 2 * std::ranges::count_if(rows, is_split) > std::ssize(rows) &&
           std::ranges::any_of(rows, may_be_header);
  } catch (const Error&) {
    return false;
  }
}

// The last comment stays, because it may be the header.
std::string_view without_first_comments(std::string_view text) {
  while (text.starts_with("# ")) {
    const std::size_t end = text.find('\n');
    if (end == std::string_view::npos || !text.substr(end + 1).starts_with("# ")) break;
    text.remove_prefix(end + 1);
  }
  return text;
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
  const char separator = separator_of(without_first_comments(text));
  Sheet sheet{separator, Reader(text, separator).rows(SIZE_MAX)};
  for (Sheet::Row& row : sheet.rows) {
    while (row.cells.back().empty()) row.cells.pop_back();
  }
  return sheet;
}

}  // namespace learner
