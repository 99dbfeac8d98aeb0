#include <csv.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "base/text.hpp"
#include "data/sources/cells.hpp"
#include "data/sources/table.hpp"

namespace learner::data {
namespace {

// libcsv, fed a line at a time so that each row knows its line number.
class Parser : Immovable {
 public:
  Parser(char separator, std::function<void(CsvRow)> take)
      : separator_(separator), take_(std::move(take)) {
    csv_init(&parser_, CSV_REPALL_NL);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 1 << 16);
  }
  ~Parser() { csv_free(&parser_); }

  void add(std::string_view text) {
    for (std::size_t end = 0; !text.empty(); text.remove_prefix(end + 1)) {
      end =
          std::ranges::find_if(text, [](char c) { return c == '\r' || c == '\n'; }) - text.begin();
      line_ += text.substr(0, end);
      if (end == text.size()) return;
      const bool ends_pair = follows_return_ && line_.empty() && text[end] == '\n';
      follows_return_ = text[end] == '\r';
      if (!ends_pair) end_line();
    }
  }

  void finish() {
    end_line();
    if (is_in_row_) fail("the quote that opens in line {} is never closed", row_.line);
  }

 private:
  void end_line() {
    if (line_.find('\0') != std::string::npos) fail("it is not text; save it as CSV");
    ++lines_;
    if (!std::exchange(is_in_row_, true)) {
      row_ = {lines_, {}};
      is_comment_ = line_.starts_with("# ");  // NumPy writes the header as one.
      if (is_comment_) line_.erase(0, 2);
      is_at_top_ = is_at_top_ && is_comment_;
    }
    spell_zeros();
    line_ += '\n';
    const auto on_cell = [](void* text, std::size_t size, void* parser) {
      static_cast<Parser*>(parser)->row_.cells.emplace_back(static_cast<char*>(text), size);
    };
    const auto on_row = [](int, void* parser) { static_cast<Parser*>(parser)->is_in_row_ = false; };
    if (csv_parse(&parser_, line_.data(), line_.size(), on_cell, on_row, this) < line_.size())
      fail("line {}: {}", lines_, csv_strerror(csv_error(&parser_)));
    line_.clear();
    if (is_in_row_ || (is_comment_ && !is_at_top_)) return;
    for (std::string& cell : row_.cells) cell = without_spaces_around(composed(cell));
    if (!std::ranges::all_of(row_.cells, &std::string::empty)) take_(std::move(row_));
  }

  // Only its blanks, which the parser drops, tell the 0 of Excel's Comma Style from a missing
  // value.
  void spell_zeros() {
    const std::string dash = separator_ + std::string(" -   ");
    for (std::size_t at = 0; (at = line_.find(dash, at)) != std::string::npos; ++at) {
      const std::size_t end = at + dash.size();
      if (end == line_.size() || line_[end] == separator_) line_[at + 2] = '0';
    }
  }

  const char separator_;
  const std::function<void(CsvRow)> take_;
  csv_parser parser_{};
  std::string line_;
  CsvRow row_{};
  int lines_ = 0;
  bool follows_return_ = false, is_in_row_ = false, is_comment_ = false, is_at_top_ = true;
};

// It must split most rows, and a header; a column of text may hold any mark.
bool separates(std::string_view head, char separator) {
  Index rows = 0;
  Index split_rows = 0;
  bool has_header = false;
  Parser(separator, [&](const CsvRow& row) {
    ++rows;
    if (row.cells.size() < 2) return;
    ++split_rows;
    has_header = has_header || std::ranges::none_of(split(row[0], ','), starts_as_number);
  }).add(std::string(head) + '\n');
  return has_header && 2 * split_rows > rows;
}

// Commas come last, because they may also be within the numbers.
char separator_of(std::string_view head) {
  // The last of the first comments stays, because it may be the header.
  for (std::size_t end = 0; head.starts_with("# ") && (end = head.find('\n')) < head.size() &&
                            head.substr(end + 1).starts_with("# ");)
    head.remove_prefix(end + 1);
  for (const char tried : {'\t', ';', '|'}) {
    if (separates(head, tried)) return tried;
  }
  return ',';
}

}  // namespace

std::vector<std::string> csv_cells(std::string_view line, char separator) {
  std::vector<std::string> cells;
  Parser(separator, [&](CsvRow row) {
    cells = std::move(row.cells);
  }).add(std::string(line) + '\n');
  return cells;
}

char read_csv_rows(const Path& file, const Encoding& encoding, std::size_t max_bytes,
                   const std::function<void(CsvRow)>& take) {
  constexpr std::size_t kHeadBytes = std::size_t{1} << 17;
  std::string head;
  char separator = 0;
  std::optional<Parser> parser;
  const auto started = [&]() -> Parser& {
    if (parser) return *parser;
    separator = separator_of(head);
    parser.emplace(separator, [&](CsvRow row) {
      row.width = row.cells.size();
      while (row.cells.back().empty()) row.cells.pop_back();
      take(std::move(row));
    });
    parser->add(head);
    return *parser;
  };
  read_text_pieces(file, encoding, max_bytes, [&](std::string_view piece) {
    if (head.size() >= kHeadBytes) return with_context(file, [&] { started().add(piece); });
    head += piece;
  });
  with_context(file, [&] { started().finish(); });
  return separator;
}

}  // namespace learner::data
