#include "data/sources/class_names.hpp"

#include <algorithm>
#include <regex>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "caffe/format/prototxt.hpp"
#include "data/sources/database.hpp"

namespace learner::data {
namespace {

// One spelling for each name, which survives being a line of a file.
std::string normal_name(std::string_view word) {
  const std::string name = composed(trim(word));
  return name.empty() ? "?" : name;
}

// The name without the details that people vary when they type it.
std::string outline(const std::string& name) {
  std::string letters = folded(name);
  std::erase_if(letters, [](char c) { return c == ' ' || c == '.' || c == '_' || c == '-'; });
  return letters;
}

}  // namespace

ClassNames::ClassNames(std::vector<std::string> names, Path file)
    : names_(std::move(names)), file_(std::move(file)) {
  for (int i = 0; i < std::ssize(names_); ++i) numbers_.emplace(printable(names_[i]), i);
  const std::multimap<std::string, int> whole_lines = numbers_;
  for (int i = 0; i < std::ssize(names_); ++i) {
    const std::string first_word = names_[i].substr(0, names_[i].find_first_of(" \t"));
    // Only a code stands for its line; "golden" is not "golden retriever".
    const bool is_code = first_word.find_first_of("0123456789") != std::string::npos;
    if (is_code && !whole_lines.contains(first_word)) numbers_.emplace(first_word, i);
  }
}

ClassNames ClassNames::sorted(const std::set<std::string>& words) {
  std::set<std::string> distinct;
  for (const std::string& word : words) distinct.insert(printable(normal_name(word)));
  std::map<std::string, std::string> by_outline;
  std::vector<std::string> alike;
  for (const std::string& name : distinct) {
    const auto [first, is_new] = by_outline.emplace(outline(name), name);
    // Single letters in upper and lower case are different classes.
    if (!is_new && name.size() > 1)
      alike.push_back(fmt::format("\"{}\" and \"{}\"", first->second, name));
  }
  if (!alike.empty()) {
    fail(
        "these class names are almost the same: {}; spell them identically if they are the same "
        "class, or else list all classes in a file of labels",
        join_first(alike, ", "));
  }
  return {{distinct.begin(), distinct.end()}, {}};
}

ClassNames ClassNames::read(const Path& path, const Encoding& encoding, const JobFiles& files) {
  if (files.has_file(path / "data.mdb")) {
    const std::string stored = files.once([&] { return stored_classes(path / "data.mdb").text(); });
    if (!stored.empty()) return {split(stored, '\n'), path / kLabelsFile};
  }
  const Path file = files.has_file(path / kLabelsFile) ? path / kLabelsFile : path;
  if (!files.has_file(file)) fail("there is no file of class names at {}", path.string());
  const std::string text = files.read_text(file, encoding);
  if (text.find("item") < text.find('{') && text.find("name") != std::string::npos &&
      text.find('}') != std::string::npos)
    return from_label_map(text, file);
  std::vector<std::string> names;
  for (const std::string& line : split(text, '\n')) {
    if (!trim(line).empty()) names.push_back(normal_name(unquoted(trim(line))));
  }
  if (names.empty()) fail("{} names no classes; it should have one name per line", file.string());
  return {std::move(names), file};
}

ClassNames ClassNames::from_label_map(const std::string& text, const Path& file) {
  constexpr int kMostClasses = 1 << 20;
  caffe::LabelMap map;
  const caffe::Origin origin = caffe::parse_prototxt(text, file, map);
  std::vector<std::string> names{"background"};
  std::set<int> seen;
  for (int i = 0; i < map.item_size(); ++i) {
    caffe::LabelMapItem& item = *map.mutable_item(i);
    if (item.has_id()) item.set_label(item.id());
    if (!item.has_label() || item.label() < 0 || item.label() >= kMostClasses)
      origin.fail(caffe::indexed("item", i), "an item needs a label from 0 to {}",
                  kMostClasses - 1);
    while (std::ssize(names) <= item.label()) names.push_back(std::to_string(names.size()));
    // Several names may share a label.
    if (seen.insert(item.label()).second)
      names[item.label()] =
          normal_name(item.has_display_name() ? item.display_name() : item.name());
  }
  ClassNames classes(std::move(names), file);
  // A gap in the labels has a number for a name, which no annotation means.
  std::erase_if(classes.numbers_, [&](const auto& entry) {
    return entry.second > 0 && !seen.contains(entry.second);
  });
  std::set<std::pair<std::string, int>> given;
  for (const caffe::LabelMapItem& item : map.item()) {
    given.emplace(printable(normal_name(item.name())), item.label());
    // Annotations use an item's name, whatever another item is displayed as.
    if (item.has_name()) classes.numbers_.erase(printable(normal_name(item.name())));
  }
  classes.numbers_.insert(given.begin(), given.end());
  return classes;
}

bool ClassNames::has(const std::string& word) const {
  return numbers_.contains(printable(normal_name(word)));
}

int ClassNames::number(const std::string& word) const {
  const std::string name = printable(normal_name(word));
  if (!numbers_.contains(name)) {
    fail("the class \"{}\" is not in {}, which must have each class's name alone on its line{}",
         name, file_.string(), did_you_mean(name, names_));
  }
  if (numbers_.count(name) > 1) {
    fail("the class \"{}\" appears more than once in {}; give each its own name", name,
         file_.string());
  }
  return numbers_.find(name)->second;
}

void ClassNames::check_count(Index classes, const std::string& blob) const {
  if (std::ssize(names_) == classes) return;
  fail("{} has {}, but \"{}\" has scores for {} classes; give --labels a name for each",
       file_.string(), counted(std::ssize(names_), "class name"), blob, classes);
}

std::string ClassNames::text() const {
  std::string text;
  for (const std::string& name : names_) text += name + "\n";
  return text;
}

bool names_split(const std::string& name) {
  static const std::regex split_name(
      "(.*[-_ ])?(train(ing|val)?|val(id(ation)?)?|test(ing)?|eval|dev)([-_ "
      "]?(set|split|data|images?|imgs?|[0-9]+))?",
      std::regex::icase);
  return std::regex_match(name, split_name);
}

}  // namespace learner::data
