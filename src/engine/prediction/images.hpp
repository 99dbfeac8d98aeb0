#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/text_file.hpp"
#include "data/convert/imageset.hpp"
#include "data/sources/file_tree.hpp"
#include "data/sources/source.hpp"
#include "weights.pb.h"

namespace learner::engine {

// The images that `predict` is given.
struct ImageSet {
  struct Entry {
    std::string name;  // Within the folder.
    std::string label = {};
  };

  bool has_labels() const;

  data::Folder folder;
  std::vector<Entry> images = {};
  bool labels_are_folders = false;
};

// `path` is an image, a list, or a folder, whose subfolders are labels. A list's paths are relative
// to `root`, or without one to the working folder or the list's folder.
ImageSet find_images(const Path& path, const std::string& root, const Encoding& encoding);

// Presents image files as the records that the net's database would hold for them. A record with
// other than 1 or 3 channels joins several consecutive images.
class PreparedImages : public data::Source {
 public:
  PreparedImages(const ImageSet& set, const wire::Preprocessing& preprocessing);

  Index size() const override { return std::ssize(set_.images) / images_each_; }
  caffe::RecordFormat format() const override { return format_; }
  // A record that cannot be made is black, and has an error message.
  data::Record read(Index number) const override;
  std::string describe(Index number) const override;
  std::uint64_t fingerprint() const override;
  void prefetch(Index number) const override { set_.folder.prefetch(first_image(number).name); }

  const ImageSet::Entry& first_image(Index number) const {
    return set_.images[number * images_each_];
  }
  // For a record that was read. Empty if all went well.
  std::string complaint(Index number) const;

 private:
  std::unique_ptr<data::Picture> picture(const std::string& name) const;
  std::unique_ptr<data::Picture> joined(Index number) const;

  const ImageSet& set_;
  caffe::RecordFormat format_;
  caffe::PixelFormat first_;
  data::Colours colours_;
  data::RecordOptions options_;
  Index images_each_;
  bool is_rgb_, keeps_sizes_;
  Index least_side_;  // For the crop.
  mutable std::mutex mutex_;
  mutable std::map<Index, std::string> complaints_;
};

}  // namespace learner::engine
