#include "base/concurrency.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "data/image/processing.hpp"
#include "data/sources/file_tree.hpp"
#include "data/sources/image_list.hpp"
#include "data/sources/source.hpp"

namespace learner::data {
namespace {

class ImageFiles : public Source {
 public:
  ImageFiles(ImageList list, Folder folder, Colours colours, caffe::Size size)
      : images_(std::move(list.images)),
        classes_(std::move(list.classes)),
        folder_(std::move(folder)),
        colours_(colours),
        size_(size) {}

  Index size() const override { return std::ssize(images_); }

  Record read(Index number) const override {
    std::unique_ptr<Picture> picture = open_picture(file(number), colours_);
    if (size_.height > 0) {
      picture =
          decoded_picture(resized(picture->decode_all(), size_, caffe::Interpolation::linear));
    }
    return {std::move(picture), {static_cast<float>(images_[number].label)}};
  }

  std::string describe(Index number) const override {
    return "the image " + printable(folder_.describe(images_[number].name));
  }

  std::uint64_t fingerprint() const override {
    constexpr Index kSampledFiles = 16;
    std::uint64_t sum = 0;
    for (const Index number : spread_sample(size(), kSampledFiles)) {
      sum = checksum(with_context(describe(number), [&] { return file(number); }), sum);
    }
    return sum;
  }

  void prefetch(Index number) const override { folder_.prefetch(images_[number].name); }
  std::optional<int> label(Index number) const override { return images_[number].label; }
  ClassNames classes() const override { return classes_; }

  wire::DatabaseInfo storage() const override {
    wire::DatabaseInfo info;
    info.set_encoded(size_.height == 0);
    if (info.encoded()) return info;
    info.set_resize_height(size_.height);
    info.set_resize_width(size_.width);
    return info;
  }

  // A missing file would otherwise end the run hours later.
  void check_all_exist() const {
    constexpr int kThreads = 16;  // They wait for the file system.
    constexpr Index kFilesEach = 256;
    std::vector<std::string> missing;
    const auto look = [&](Index part) {
      std::vector<std::string> names;
      for (Index i = part * kFilesEach; i < std::min(size(), (part + 1) * kFilesEach); ++i) {
        if (!folder_.find(images_[i].name)) names.push_back(folder_.describe(images_[i].name));
      }
      return names;
    };
    run_in_order(divide_up(size(), kFilesEach), kThreads, look, [&](Index, const auto& names) {
      missing.insert(missing.end(), names.begin(), names.end());
      note_progress();
    });
    if (missing.empty()) return;
    fail("{} of its {} images cannot be found: {}. Correct root_folder or the list{}",
         missing.size(), size(), printable(join_first(missing, ", ")),
         shorter_path_hint(folder_, images_));
  }

 private:
  std::string file(Index number) const {
    return folder_.read(folder_.find(images_[number].name).value_or(images_[number].name));
  }

  std::vector<ListedImage> images_;
  ClassNames classes_;
  Folder folder_;
  Colours colours_;
  caffe::Size size_;  // 0 x 0 keeps each image's own size.
};

// From the working folder as in Caffe, or else from the net's folder, or else from the list's.
Folder image_folder(const std::string& root, const ImageList& list, const Path& net,
                    const Path& file) {
  for (const Path& start : {Path(), net.parent_path(), file.parent_path()}) {
    if (Folder folder((start / root).string()); has_some(folder, list.images)) return folder;
  }
  return Folder(root);
}

// The list is read once for the job, but each host reads its own files.
std::shared_ptr<const Source> open_image_files(const SourceRequest& request) {
  const caffe::LayerSpec& layer = request.layer;
  const caffe::ImageDataParameter& param = layer.param.image_data_param();
  if ((param.new_height() == 0) != (param.new_width() == 0))
    fail("give both new_height and new_width");
  const JobFiles& job = layer.origin.files();
  const Path& net = layer.origin.file();
  const Encoding encoding{param.encoding(), "image_data_param.encoding"};
  std::optional<ClassNames> classes;
  if (param.has_labels())
    classes = ClassNames::read(job.find(param.labels(), net, "the labels"), encoding, job);
  const Path file = job.find(param.source(), net, "the list of images");
  if (!job.has_file(file))
    fail("{} is not a list of images; write one, or give the folder to convert_imageset",
         file.string());
  ImageList list = parse_image_list(job.read_text(file, encoding), file, classes);
  Folder folder = image_folder(param.root_folder(), list, net, file);
  const auto source = std::make_shared<ImageFiles>(
      std::move(list), std::move(folder), param.is_color() ? Colours::bgr : Colours::grey,
      caffe::Size{param.new_height(), param.new_width()});
  job.once([&] {
    with_context(file.string(), [&] { source->check_all_exist(); });
    return "";
  });
  return source;
}

const RegisterSource kImageData({.name = "ImageData",
                                 .type = {.message = "image_data_param",
                                          .content = caffe::SourceType::Content::images,
                                          .skips_at_random = true},
                                 .tops = {1, 2},
                                 .open = open_image_files});

}  // namespace
}  // namespace learner::data
