#include "data/image_list.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/list_rows.hpp"
#include "data/source.hpp"

namespace learner {
namespace {

using Row = ListRow;

constexpr Index kSampledNames = 32;

int numeric_label(const Row& row, const Path& file, const ClassNames& classes) {
  const std::optional<double> number = number_in(row.label);
  if (!number || *number != std::trunc(*number) || std::abs(*number) > INT32_MAX) {
    row.refuse(file, "a whole number");
  }
  if (const auto count = std::ssize(classes.names());
      count > 0 && *number >= static_cast<double>(count)) {
    row.refuse(file, fmt::format("a label below {}, as there are so many class names", count));
  }
  return static_cast<int>(*number);
}

// A class may be called "747", but one word among many numbers is a slip.
bool labels_are_words(const std::vector<Row>& rows, const std::optional<ClassNames>& classes) {
  const auto is_named = [&](const Row& row) { return classes->has(unquoted(row.label)); };
  if (classes &&
      (std::ranges::all_of(classes->names(), is_number) || std::ranges::all_of(rows, is_named)))
    return true;
  return 2 * std::ranges::count_if(rows, is_number, &Row::label) < std::ssize(rows);
}

}  // namespace

ImageList parse_image_list(std::string_view text, const Path& file,
                           const std::optional<ClassNames>& classes) {
  const std::vector<Row> rows = read_list_rows(text, file);
  ImageList list{{}, classes.value_or(ClassNames())};
  const bool has_words = labels_are_words(rows, classes);
  if (has_words && !classes) {
    std::set<std::string> words;
    for (const Row& row : rows) {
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
          "split, without that word, or else list all classes in a file of labels",
          file.string(), printable(*words.begin()));
    }
    list.classes = ClassNames::sorted(words);
  }
  list.images.reserve(rows.size());
  for (const Row& row : rows) {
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

}  // namespace learner
