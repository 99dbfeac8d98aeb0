#include "data/sources/image_list.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/sources/file_tree.hpp"
#include "data/sources/source.hpp"
#include "data/sources/table.hpp"

namespace learner::data {
namespace {

constexpr std::string_view kSeparators = " \t\r,;";
constexpr std::string_view kCellSeparators = "\t,;";

std::string_view without_separators(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(kSeparators) + 1);
  return text.substr(std::min(text.find_first_not_of(kSeparators), text.size()));
}

std::size_t end_of_quoted(std::string_view line) {
  if (!line.starts_with('"') && !line.starts_with('\'')) return std::string_view::npos;
  for (std::size_t i = 1; i < line.size(); ++i) {
    if (line[i] != line[0]) continue;
    if (i + 1 == line.size() || kSeparators.find(line[i + 1]) != std::string_view::npos)
      return i + 1;
    if (line[i + 1] == line[0]) ++i;
  }
  return std::string_view::npos;
}

// Names and labels may both hold blanks and commas, so the file's extension marks the border.
std::size_t end_of_path(std::string_view line) {
  if (const std::size_t end = end_of_quoted(line); end != std::string_view::npos) return end;
  for (std::size_t end = line.size(); end-- > 0;) {
    if (kSeparators.find(line[end]) != std::string_view::npos &&
        has_image_extension(line.substr(0, end)))
      return end;
  }
  if (has_image_extension(line)) return line.size();
  const std::size_t cell_end = line.find_last_of(kCellSeparators);
  const std::size_t last_gap = line.find_last_of(kSeparators);
  return cell_end == std::string_view::npos || number_in(line.substr(last_gap + 1)) ? last_gap
                                                                                    : cell_end;
}

std::vector<ListRow> split_rows(std::string_view text) {
  std::vector<ListRow> rows;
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

bool mentions_image(const ListRow& row) {
  for (std::size_t end = 1; end <= row.text.size(); ++end) {
    if (has_image_extension(row.text.substr(0, end))) return true;
  }
  return false;
}

// Where the rows below have neither an image's name nor a number, only its words mark a header.
bool has_usual_title(const ListRow& row) {
  const std::vector<std::string> words = split(to_lower(unquoted(row.path)), '_');
  return !words.empty() && std::ranges::all_of(words, [](std::string_view word) {
    return word == "id" || word == "image" || word == "img" || word == "file" || word == "name" ||
           word == "filename" || word == "path";
  });
}

// A header has neither an image's name nor a number. Returns its line, and drops any repeats of it.
std::string_view drop_heading(std::vector<ListRow>& rows) {
  constexpr std::size_t kMostHeadingRows = 4;
  const bool has_images = std::ranges::any_of(rows, mentions_image);
  const bool is_telling = has_images || std::ranges::any_of(rows, is_number, &ListRow::label);
  std::size_t heading = 0;
  for (std::size_t i = 0; i < std::min(rows.size(), kMostHeadingRows); ++i) {
    const ListRow& row = rows[i];
    const auto shares_label = [&](const ListRow& other) {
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
  std::erase_if(rows, [&](const ListRow& row) { return trim(row.text) == trim(header); });
  return header;
}

void check_one_label(const ListRow& row, const Path& file) {
  const std::string_view label = row.label;
  if (label.empty()) row.refuse(file, "a label");
  if (unquoted(label).size() < label.size()) return;
  const char separator = row.text[row.text.find(row.path) + row.path.size()];
  const bool has_more_cells = separator != ' ' && label.find(separator) != std::string_view::npos;
  const std::vector<std::string> words = split(label, ' ');
  if (has_more_cells || (words.size() > 1 && separator == ' ' && is_number(words[0]))) {
    row.refuse(file, "one label, or a header that names a column \"label\"");
  }
}

struct ListColumns {
  char separator;
  std::size_t path, label;  // The label's may be std::string_view::npos.
};

// For a table that has other columns than the path and then the label.
std::optional<ListColumns> find_columns(std::string_view header, const ListRow& first,
                                        Labels labels) {
  const std::size_t position = header.find_first_of(kCellSeparators);
  if (position == std::string_view::npos) return std::nullopt;
  const char separator = header[position];
  std::vector<std::string> names;
  for (const std::string& cell : csv_cells(header, separator))
    names.push_back(to_lower(unquoted(cell)));
  const std::vector<std::string> cells = csv_cells(first.text, separator);
  const std::size_t path = std::ranges::find_if(cells, is_image_name) - cells.begin();
  if (path == cells.size() || (path == 0 && names.size() == 2)) return std::nullopt;
  for (const char* name : {"label", "labels", "class", "category", "target"}) {
    const std::size_t label = std::ranges::find(names, name) - names.begin();
    if (label < names.size() && label != path) return ListColumns{separator, path, label};
  }
  if (names.size() == 3 && names[0].empty() && path == 1) return ListColumns{separator, 1, 2};
  if (labels == Labels::optional) return ListColumns{separator, path, std::string_view::npos};
  return names.size() == 2 && path == 1 && !names[0].empty()
             ? std::optional(ListColumns{separator, 1, 0})
             : std::nullopt;
}

void take_cells(const ListColumns& columns, ListRow& row, const Path& file) {
  const std::vector<std::string> cells = csv_cells(row.text, columns.separator);
  const auto cell = [&](std::size_t column) { return column < cells.size() ? cells[column] : ""; };
  row.path = cell(columns.path);
  row.label = cell(columns.label);
  if (row.path.empty() || (row.label.empty() && columns.label != std::string_view::npos))
    row.refuse(file, "a label");
}

constexpr Index kSampledNames = 32;

int numeric_label(const ListRow& row, const Path& file, const ClassNames& classes) {
  const std::optional<double> number = number_in(row.label);
  if (!number || *number != std::trunc(*number) || std::abs(*number) > INT32_MAX) {
    row.refuse(file, "a whole number");
  }
  if (const auto count = std::ssize(classes.names());
      count > 0 && *number >= static_cast<double>(count)) {
    row.refuse(file, fmt::format("a label below {}, which is the number of class names", count));
  }
  return static_cast<int>(*number);
}

// A class may be called "747", but one word among many numbers is a typo.
bool labels_are_words(const std::vector<ListRow>& rows, const std::optional<ClassNames>& classes) {
  const auto is_named = [&](const ListRow& row) { return classes->has(unquoted(row.label)); };
  if (classes &&
      (std::ranges::all_of(classes->names(), is_number) || std::ranges::all_of(rows, is_named)))
    return true;
  return 2 * std::ranges::count_if(rows, is_number, &ListRow::label) < std::ssize(rows);
}

}  // namespace

void ListRow::refuse(const Path& file, std::string_view wanted) const {
  fail("{}:{}: expected a path and {}, not \"{}\"", file.string(), line, wanted,
       printable(trim(text).substr(0, 200)));
}

std::optional<double> number_in(std::string_view label) { return parse_number(unquoted(label)); }

bool is_number(std::string_view label) { return number_in(label).has_value(); }

std::vector<ListRow> read_list_rows(std::string_view text, const Path& file, Labels labels) {
  if (text.find('\0') != std::string_view::npos) {
    fail("{} is not text; a list has a path and a label on each line", file.string());
  }
  std::vector<ListRow> rows = split_rows(text);
  const std::string_view header = drop_heading(rows);
  if (rows.empty()) fail("{} lists no images; give a path and a label on each line", file.string());
  std::optional<ListColumns> columns = find_columns(header, rows.front(), labels);
  if (labels == Labels::optional) {
    // An empty column of labels is as good as none.
    const auto has_label = [&](const ListRow& row) {
      if (!columns) return !row.label.empty();
      const std::vector<std::string> cells = csv_cells(row.text, columns->separator);
      return columns->label < cells.size() && !cells[columns->label].empty();
    };
    if (std::ranges::none_of(rows, has_label)) {
      if (!columns) return rows;
      columns->label = std::string_view::npos;
    }
  }
  for (ListRow& row : rows) {
    if (columns) take_cells(*columns, row, file);
    if (!columns) check_one_label(row, file);
  }
  return rows;
}

ImageList parse_image_list(std::string_view text, const Path& file,
                           const std::optional<ClassNames>& classes) {
  const std::vector<ListRow> rows = read_list_rows(text, file);
  ImageList list{{}, classes.value_or(ClassNames())};
  const bool has_words = labels_are_words(rows, classes);
  if (has_words && !classes) {
    std::set<std::string> words;
    for (const ListRow& row : rows) {
      // Spreadsheets and pandas write these for a label that is missing.
      const std::string word = unquoted(row.label);
      if (word == "NaN" || word == "nan" || word == "#N/A" || word == "<NA>")
        row.refuse(file, "a class");
      words.insert(word);
    }
    const auto ends_in_split = [](const std::string& word) {
      return word.find(' ') != std::string::npos && names_split(word);
    };
    if (std::ranges::all_of(words, ends_in_split)) {
      fail(
          "{}: each label, such as \"{}\", ends in the name of a split; make a list for each "
          "split, without the split's name, or else list all classes in a file of labels",
          file.string(), printable(*words.begin()));
    }
    list.classes = ClassNames::sorted(words);
  }
  list.images.reserve(rows.size());
  for (const ListRow& row : rows) {
    const auto named_label = [&] {
      return with_context(fmt::format("{}:{}", file.string(), row.line),
                          [&] { return list.classes.number(unquoted(row.label)); });
    };
    list.images.push_back(
        {unquoted(row.path), has_words ? named_label() : numeric_label(row, file, list.classes)});
  }
  return list;
}

bool has_some(const FileTree& tree, const std::vector<ListedImage>& images) {
  return std::ranges::any_of(spread_sample(std::ssize(images), kSampledNames),
                             [&](Index i) { return tree.find(images[i].name).has_value(); });
}

std::string shorter_path_hint(const FileTree& tree, const std::vector<ListedImage>& images) {
  for (const Index i : spread_sample(std::ssize(images), kSampledNames)) {
    if (std::string hint = tree.shorter_path_hint(images[i].name); !hint.empty()) return hint;
  }
  return "";
}

}  // namespace learner::data
