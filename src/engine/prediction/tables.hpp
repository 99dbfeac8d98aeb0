#pragma once

#include <optional>
#include <span>

#include "base/shape.hpp"
#include "caffe/format/transform.hpp"
#include "data/sources/class_names.hpp"
#include "engine/prediction/images.hpp"

namespace learner {

// The CSV that `predict` writes.
class Table {
 public:
  virtual ~Table() = default;

  virtual std::string header() const = 0;

  // Those of one sample. It has no values if its image could not be read.
  virtual std::string rows(Index number, std::span<const double> values) = 0;
};

// A row for each image, and how many of them are right.
class PredictionTable : public Table {
 public:
  struct Columns {
    std::string blob;
    Index values;  // For each image.
    Index top_k;   // With 0, the rows hold the values themselves.
  };
  struct Tally {
    double labelled = 0, right = 0, right_in_top_k = 0;
    double unlabelled = 0, of_other_classes = 0;  // Of the images that were read.
  };

  PredictionTable(const ImageSet& set, const PreparedImages& images, Columns columns,
                  ClassNames classes);

  std::string header() const override;
  std::string rows(Index number, std::span<const double> values) override;
  const Tally& tally() const { return tally_; }
  // The labels that are none of the net's classes.
  const std::vector<std::string>& unknown_labels() const { return unknown_labels_; }

 private:
  void number_labels(const ImageSet& set);
  std::string class_cell(Index number) const;
  std::string best_classes(std::span<const double> scores) const;

  const PreparedImages& images_;
  Columns columns_;
  ClassNames classes_;
  bool has_labels_;
  std::map<std::string, Index> label_numbers_;
  std::vector<std::string> unknown_labels_;
  Tally tally_;
};

struct BoxOptions {
  std::optional<float> least_score = {};
  Path drawings = {};  // A folder for copies of the images with their boxes.
};

// A row for each box that DetectionOutput finds, in the pixels of the image file.
class BoxTable : public Table {
 public:
  BoxTable(const ImageSet& set, const PreparedImages& images, Transform transform,
           ClassNames classes, BoxOptions options);

  std::string header() const override { return "file,class,score,xmin,ymin,xmax,ymax\n"; }

  // An image with no box has one row of empty cells.
  std::string rows(Index number, std::span<const double> values) override;

 private:
  std::vector<DetectionRow> boxes_of(Index number, Size size, std::span<const double> values) const;
  std::string name_of(const DetectionRow& found) const;
  void draw(const Picture& picture, const std::string& name,
            const std::vector<DetectionRow>& boxes) const;

  const ImageSet& set_;
  const PreparedImages& images_;
  const Transform transform_;
  const ClassNames classes_;
  const BoxOptions options_;
};

}  // namespace learner
