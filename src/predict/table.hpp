#pragma once

#include <optional>
#include <span>

#include "base/shape.hpp"
#include "data/class_names.hpp"
#include "predict/image_set.hpp"

namespace learner {

// The CSV that `predict` writes, and how many of its rows are right.
class PredictionTable {
 public:
  struct Columns {
    std::string blob;
    Index values;  // For each image.
    Index top_k;   // With 0, the rows hold the values themselves.
  };
  struct Tally {
    double labelled = 0, right = 0, right_in_top_k = 0;
  };

  PredictionTable(const ImageSet& set, Columns columns, ClassNames classes);

  std::string header() const;
  // With no values, the row is of an image that could not be read.
  std::string row(const ImageSet::Entry& image, std::span<const double> values);
  const Tally& tally() const { return tally_; }

 private:
  void number_labels(const ImageSet& set);
  std::string class_cell(Index number) const;
  std::string best_classes(std::span<const double> scores) const;

  Columns columns_;
  ClassNames classes_;
  bool has_labels_;
  std::map<std::string, Index> label_numbers_;
  Tally tally_;
};

}  // namespace learner
