#pragma once

#include <optional>

#include "data/class_names.hpp"
#include "format/transform.hpp"
#include "predict/prepared_images.hpp"
#include "predict/table.hpp"

namespace learner {

struct BoxWishes {
  std::optional<float> least_score = {};
  Path drawings = {};  // A folder for copies of the images with their boxes.
};

// A row for each box that DetectionOutput finds, in the pixels of the image file.
class BoxTable : public Table {
 public:
  BoxTable(const ImageSet& set, const PreparedImages& images, Transform transform,
           ClassNames classes, BoxWishes wishes);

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
  const BoxWishes wishes_;
};

}  // namespace learner
