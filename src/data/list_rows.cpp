#include "data/list_rows.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/csv_rows.hpp"
#include "data/file_tree.hpp"

namespace learner {
namespace {

using Row = ListRow;

constexpr std::string_view kSeparators = " \t\r,;";
constexpr std::string_view kCellSeparators = "\t,;";
constexpr std::size_t kNone = std::string_view::npos;

std::string_view without_separators(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(kSeparators) + 1);
  return text.substr(std::min(text.find_first_not_of(kSeparators), text.size()));
}

std::size_t end_of_quoted(std::string_view line) {
  if (!line.starts_with('"') && !line.starts_with('\'')) return kNone;
  for (std::size_t i = 1; i < line.size(); ++i) {
    if (line[i] != line[0]) continue;
    if (i + 1 == line.size() || kSeparators.find(line[i + 1]) != kNone) return i + 1;
    if (line[i + 1] == line[0]) ++i;
  }
  return kNone;
}

// Names and labels may both hold blanks and commas, so the file's extension marks the border.
std::size_t end_of_path(std::string_view line) {
  if (const std::size_t end = end_of_quoted(line); end != kNone) return end;
  for (std::size_t end = line.size(); end-- > 0;) {
    if (kSeparators.find(line[end]) != kNone && has_image_extension(line.substr(0, end)))
      return end;
  }
  if (has_image_extension(line)) return line.size();
  const std::size_t cell_end = line.find_last_of(kCellSeparators);
  const std::size_t last_gap = line.find_last_of(kSeparators);
  return cell_end == kNone || number_in(line.substr(last_gap + 1)) ? last_gap : cell_end;
}

std::vector<Row> split_rows(std::string_view text) {
  std::vector<Row> rows;
  for (int line = 1; !text.empty(); ++line) {
    const std::size_t line_end = std::min(text.find('\n'), text.size());
    std::string_view whole = text.substr(0, line_end);
    if (whole.starts_with("\xef\xbb\xbf")) whole.remove_prefix(3);  // Where two files were joined.
    const std::string_view row = without_separators(whole);
    text.remove_prefix(std::min(line_end + 1, text.size()));
    if (row.empty() || row.starts_with("# ")) continue;
    const std::size_t end = std::min(end_of_path(row), row.size());
    rows.push_back({line, whole, std::string(without_separators(row.substr(0, end))),
                    std::string(without_separators(row.substr(end)))});
  }
  return rows;
}

bool is_image_name(std::string_view cell) { return has_image_extension(unquoted(cell)); }

bool mentions_image(const Row& row) {
  for (std::size_t end = 1; end <= row.text.size(); ++end) {
    if (has_image_extension(row.text.substr(0, end))) return true;
  }
  return false;
}

// Where the rows below have neither an image's name nor a number, only its words mark a header.
bool has_usual_title(const Row& row) {
  const std::vector<std::string> words = split(to_lower(unquoted(row.path)), '_');
  return !words.empty() && std::ranges::all_of(words, [](std::string_view word) {
    return word == "id" || word == "image" || word == "img" || word == "file" || word == "name" ||
           word == "filename" || word == "path";
  });
}

// A header has neither an image's name nor a number. Returns its line, and drops any repeats of it.
std::string_view drop_heading(std::vector<Row>& rows) {
  constexpr std::size_t kMostHeadingRows = 4;
  const bool has_images = std::ranges::any_of(rows, mentions_image);
  const bool is_telling = has_images || std::ranges::any_of(rows, is_number, &Row::label);
  std::size_t heading = 0;
  for (std::size_t i = 0; i < std::min(rows.size(), kMostHeadingRows); ++i) {
    const Row& row = rows[i];
    const auto shares_label = [&](const Row& other) {
      return other.label == row.label && trim(other.text) != trim(row.text);
    };
    if (mentions_image(row)) break;
    if (has_images && without_separators(row.text) == "0,1") heading = i + 1;  // pandas' own.
    if (is_number(row.label)) continue;
    if (has_usual_title(row)) {
      heading = i + 1;
      break;
    }
    if (is_telling && (row.label.empty() || std::ranges::none_of(rows, shares_label)))
      heading = i + 1;
  }
  if (heading == 0) return {};
  const std::string_view header = rows[heading - 1].text;
  rows.erase(rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(heading));
  std::erase_if(rows, [&](const Row& row) { return trim(row.text) == trim(header); });
  return header;
}

void check_one_label(const Row& row, const Path& file) {
  const std::string_view label = row.label;
  if (label.empty()) row.refuse(file, "a label");
  if (unquoted(label).size() < label.size()) return;
  const char separator = row.text[row.text.find(row.path) + row.path.size()];
  const bool has_more_cells = separator != ' ' && label.find(separator) != kNone;
  const std::vector<std::string> words = split(label, ' ');
  if (has_more_cells || (words.size() > 1 && separator == ' ' && is_number(words[0]))) {
    row.refuse(file, "one label, or a header that names a column \"label\"");
  }
}

struct Columns {
  char separator;
  std::size_t path, label;  // The label's may be kNone.
};

// For a table that has other columns than the path and then the label.
std::optional<Columns> find_columns(std::string_view header, const Row& first, Labels labels) {
  const std::size_t position = header.find_first_of(kCellSeparators);
  if (position == kNone) return std::nullopt;
  const char separator = header[position];
  std::vector<std::string> names;
  for (const std::string& cell : csv_cells(header, separator))
    names.push_back(to_lower(unquoted(cell)));
  const std::vector<std::string> cells = csv_cells(first.text, separator);
  const std::size_t path = std::ranges::find_if(cells, is_image_name) - cells.begin();
  if (path == cells.size() || (path == 0 && names.size() == 2)) return std::nullopt;
  for (const char* name : {"label", "labels", "class", "category", "target"}) {
    const std::size_t label = std::ranges::find(names, name) - names.begin();
    if (label < names.size() && label != path) return Columns{separator, path, label};
  }
  if (names.size() == 3 && names[0].empty() && path == 1) return Columns{separator, 1, 2};
  if (labels == Labels::optional) return Columns{separator, path, kNone};
  return names.size() == 2 && path == 1 && !names[0].empty()
             ? std::optional(Columns{separator, 1, 0})
             : std::nullopt;
}

void take_cells(const Columns& columns, Row& row, const Path& file) {
  const std::vector<std::string> cells = csv_cells(row.text, columns.separator);
  const auto cell = [&](std::size_t column) { return column < cells.size() ? cells[column] : ""; };
  row.path = cell(columns.path);
  row.label = cell(columns.label);
  if (row.path.empty() || (row.label.empty() && columns.label != kNone))
    row.refuse(file, "a label");
}

}  // namespace

void ListRow::refuse(const Path& file, std::string_view wanted) const {
  fail("{}:{}: expected a path and {}, not \"{}\"", file.string(), line, wanted,
       printable(trim(text).substr(0, 200)));
}

std::optional<double> number_in(std::string_view label) { return parse_number(unquoted(label)); }

bool is_number(std::string_view label) { return number_in(label).has_value(); }

std::vector<ListRow> read_list_rows(std::string_view text, const Path& file, Labels labels) {
  if (text.find('\0') != kNone) {
    fail("{} is not text; a list has a path and a label on each line", file.string());
  }
  std::vector<Row> rows = split_rows(text);
  const std::string_view header = drop_heading(rows);
  if (rows.empty()) fail("{} lists no images; give a path and a label on each line", file.string());
  std::optional<Columns> columns = find_columns(header, rows.front(), labels);
  if (labels == Labels::optional) {
    // An empty column of labels is as good as none.
    const auto has_label = [&](const Row& row) {
      if (!columns) return !row.label.empty();
      const std::vector<std::string> cells = csv_cells(row.text, columns->separator);
      return columns->label < cells.size() && !cells[columns->label].empty();
    };
    if (std::ranges::none_of(rows, has_label)) {
      if (!columns) return rows;
      columns->label = kNone;
    }
  }
  for (Row& row : rows) {
    if (columns) take_cells(*columns, row, file);
    if (!columns) check_one_label(row, file);
  }
  return rows;
}

}  // namespace learner
