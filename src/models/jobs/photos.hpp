#pragma once

#include <string>

#include "base/text_file.hpp"
#include "models/jobs/job_folder.hpp"

namespace learner::models {

// A user's folder or archive of images with a subfolder for each class, perhaps inside folders for
// training and validation.
class Photos {
 public:
  struct Options {
    std::string root;
    Encoding encoding = {};
    bool skips_broken = false;
    int threads = 1;
  };

  // Lists the files, and looks at a few.
  Photos(Options options, const JobFolder& job);

  // Writes the job's databases. Images that are far larger than `side` are stored smaller.
  void convert(const JobFolder& job, Index side, bool is_grey) const;

  Index classes = 0;
  Index usual_side = 0;  // The median of the shorter sides.
  // False if no class has an image to spare.
  bool has_validation() const { return !validation_.empty() || validation_fraction_ > 0; }

 private:
  Options options_;
  std::string training_, validation_;
  double validation_fraction_ = 0;
};

}  // namespace learner::models
