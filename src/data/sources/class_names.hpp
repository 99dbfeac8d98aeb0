#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/shape.hpp"
#include "base/text_file.hpp"

namespace learner::data {

// The names of classes 0, 1, 2 and so on.
class ClassNames {
 public:
  ClassNames() = default;
  // `file` is where they are from, for messages.
  ClassNames(std::vector<std::string> names, Path file);
  // Numbers the distinct words in the order of their bytes.
  static ClassNames sorted(const std::set<std::string>& words);
  // Reads a file with one name per line, the SSD fork's label map, or the labels.txt in a
  // database's folder.
  static ClassNames read(const Path& path, const Encoding& encoding = {},
                         const JobFiles& files = {});

  const std::vector<std::string>& names() const { return names_; }
  const Path& file() const { return file_; }
  // A line may be named by its first word, as in ImageNet's "n01440764 tench, Tinca tinca".
  bool has(const std::string& word) const;
  // Throws unless exactly one class has that name.
  int number(const std::string& word) const;
  // Throws unless there is exactly one name for each class that the blob scores.
  void check_count(Index classes, const std::string& blob) const;
  // The names in the format of the file.
  std::string text() const;

 private:
  static ClassNames from_label_map(const std::string& text, const Path& file);
  std::vector<std::string> names_;
  Path file_;
  std::multimap<std::string, int> numbers_;
};

// Whether a name is, or ends in, the name of a data set's split, such as "train" or "val_images".
bool names_split(const std::string& name);

}  // namespace learner::data
