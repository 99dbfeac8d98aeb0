#include "convert/imageset.hpp"

#include <glog/logging.h>

#include <numeric>

#include "base/error.hpp"
#include "base/in_order.hpp"
#include "base/progress_meter.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "convert/class_folders.hpp"
#include "convert/mean.hpp"
#include "convert/packed_tree.hpp"
#include "data/database.hpp"
#include "data/database_writer.hpp"

namespace learner {
namespace {

using Images = std::vector<ListedImage>;

constexpr Index kMostLoggedSkips = 20;
constexpr Index kFilesPrefetched = 64;

template <class T>
void shuffle(std::vector<T>& items, const Random& random) {
  for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random.below(i, i)]);
}

// Takes that share of each class out of `images`, and leaves each at least one.
Images take_validation_part(Images& images, double fraction, std::uint64_t seed) {
  std::map<int, std::vector<std::size_t>> classes;
  for (std::size_t i = 0; i < images.size(); ++i) classes[images[i].label].push_back(i);
  std::vector<bool> is_taken(images.size());
  for (auto& [label, members] : classes) {
    shuffle(members, Random(seed).fork(stable_hash("split")).fork(label));
    const auto share =
        static_cast<std::size_t>(std::lround(fraction * static_cast<double>(members.size())));
    for (std::size_t i = 0; i < std::min(share, members.size() - 1); ++i)
      is_taken[members[i]] = true;
  }
  Images kept;
  Images taken;
  for (std::size_t i = 0; i < images.size(); ++i)
    (is_taken[i] ? taken : kept).push_back(std::move(images[i]));
  if (taken.empty()) fail("--val_fraction {:g} takes no image from any class; raise it", fraction);
  images = std::move(kept);
  return taken;
}

// Fills one database.
class Conversion {
 public:
  Conversion(const ImagesetOptions& options, const Path& database)
      : options_(options), database_(database), writer_(database, options.overwrites) {}

  const Path& scratch() const { return writer_.scratch(); }

  // `mean` may be null.
  void write(const FileTree& tree, Images images, const ClassNames& classes, MeanImage* mean) {
    if (options_.shuffles) shuffle(images, Random(options_.seed));
    listed_ = std::ssize(images);
    ProgressMeter meter("Converted", listed_, "images");
    const auto make = [&](Index i) {
      if (i + kFilesPrefetched < listed_) tree.prefetch(images[i + kFilesPrefetched].name);
      return convert(tree, images[i], mean != nullptr);
    };
    run_in_order(listed_, options_.threads, make, [&](Index i, const Outcome& outcome) {
      meter.reach(i);
      if (!outcome.record) return skip(tree.describe(outcome.name) + ": " + outcome.complaint);
      note_shape(outcome.record->shape, tree.describe(outcome.name), mean != nullptr);
      if (mean != nullptr) mean->add(*outcome.record->pixels);
      writer_.add(fmt::format("{:08}_{}", i, outcome.name), outcome.record->datum);
    });
    if (skipped_ == listed_) {
      fail("none of the {} listed images could be read; is \"{}\" their folder?", listed_,
           options_.root);
    }
    writer_.add_file(kInfoFile, info_text(info()));
    if (!classes.names().empty()) writer_.add_file(kLabelsFile, classes.text());
    if (skipped_ > 0) writer_.add_file(kSkippedFile, skipped_lines_);
    writer_.sync();
  }

  void finish() {
    writer_.finish();
    LOG_IF(WARNING, skipped_ > 0) << fmt::format("Skipped {} of {} images; {} lists them.",
                                                 skipped_, listed_,
                                                 (database_ / kSkippedFile).string());
    const RecordOptions& record = options_.record;
    LOG_IF(WARNING, !size_mismatch_.empty() && !record.resizes() && !record.encoded)
        << size_mismatch_ << ", or else the Data layer must crop or resize them";
    LOG(INFO) << "Wrote " << database_.string();
    LOG(INFO) << "Processed " << listed_ - skipped_ << " files.";
  }

 private:
  struct Outcome {
    std::string name;
    std::optional<ImageRecord> record = {};
    std::string complaint = {};
  };

  Outcome convert(const FileTree& tree, const ListedImage& image, bool gives_pixels) const {
    Outcome outcome{tree.find(image.name).value_or(image.name)};
    try {
      outcome.record =
          make_record(tree.read(outcome.name), image.label, options_.record, gives_pixels);
    } catch (const Error& error) {
      outcome.complaint = error.what();
    }
    return outcome;
  }

  void skip(const std::string& line) {
    skipped_lines_ += printable(line) + "\n";
    if (++skipped_ > kMostLoggedSkips) return;
    LOG(WARNING) << "Skipping an image: " << printable(line);
  }

  void note_shape(const Shape& shape, const std::string& file, bool has_mean) {
    if (first_shape_.empty()) first_shape_ = shape;
    if (shape == first_shape_ || !size_mismatch_.empty()) return;
    size_mismatch_ = fmt::format(
        "{} has shape {}, but the first image has {}; give --resize_height and --resize_width",
        printable(file), to_string(shape), to_string(first_shape_));
    if (options_.checks_size) throw Error(size_mismatch_);
    if (has_mean && !options_.record.resizes()) fail("a mean needs one size: {}", size_mismatch_);
  }

  wire::DatabaseInfo info() const {
    const RecordOptions& record = options_.record;
    wire::DatabaseInfo info;
    info.set_channels(record.grey ? 1 : 3);
    info.set_sizes_differ(!size_mismatch_.empty());
    if (record.size.height > 0) {
      info.set_resize_height(record.size.height);
      info.set_resize_width(record.size.width);
      info.set_interpolation(wire::DatabaseInfo::LINEAR);
    }
    if (record.shorter_side > 0) {
      info.set_resize_shorter(record.shorter_side);
      info.set_interpolation(wire::DatabaseInfo::AREA);
    }
    if (record.encoded) info.set_encoded(true);
    if (!record.encoding.empty()) info.set_encoding(record.encoding);
    if (options_.shuffles) info.set_shuffle_seed(options_.seed);
    return info;
  }

  const ImagesetOptions& options_;
  const Path database_;
  DatabaseWriter writer_;
  Index listed_ = 0, skipped_ = 0;
  std::string skipped_lines_;
  Shape first_shape_;
  std::string size_mismatch_;  // The first one.
};

bool is_inside(const Path& path, const Path& folder) {
  const auto normal = [](const Path& name) {
    return std::filesystem::absolute(name).lexically_normal();
  };
  return *normal(path).lexically_relative(normal(folder)).begin() != "..";
}

// Whether the mean is to be inside a database that does not exist yet.
bool awaits_its_folder(const ImagesetOptions& options) {
  std::error_code error;
  const auto will_hold = [&](const Path& database) {
    return is_inside(options.mean_file, database) && !std::filesystem::exists(database, error);
  };
  return will_hold(options.database) ||
         (options.val_fraction > 0 && will_hold(options.val_database));
}

// Whatever can fail at the end is tried before the work.
void check_outputs(const ImagesetOptions& options) {
  std::error_code error;
  const bool splits = options.val_fraction > 0;
  LOG_IF(WARNING,
         !splits && options.overwrites && std::filesystem::exists(options.val_database, error))
      << fmt::format(
             "{} stays as it is. If it is from an earlier split, its images will now be in {} too",
             options.val_database.string(), options.database.string());
  if (splits && (is_inside(options.val_database, options.database) ||
                 is_inside(options.database, options.val_database))) {
    fail<UsageError>("--val_db must lie apart from {}", options.database.string());
  }
  if (options.mean_file.empty()) return;
  if (is_inside(options.database, options.mean_file))
    fail<UsageError>("--mean_file must name a file");
  if (!awaits_its_folder(options))
    prepare_output(options.mean_file, options.overwrites,
                   {options.root, options.list, options.labels});
}

}  // namespace

void convert_imageset(const ImagesetOptions& options) {
  check_outputs(options);
  std::optional<ClassNames> classes;
  if (!options.labels.empty()) classes = ClassNames::read(options.labels);
  ImageList list;
  if (!options.list.empty())
    list = parse_image_list(read_text_file(options.list), options.list, classes);

  Conversion training(options, options.database);
  std::optional<Conversion> validation;
  if (options.val_fraction > 0) validation.emplace(options, options.val_database);
  const std::unique_ptr<FileTree> tree = open_tree(options.root, training.scratch());
  if (options.list.empty()) list = list_class_folders(*tree, options.root, classes);
  if (!options.list.empty()) relocate(list.images, *tree);
  const std::size_t named = list.classes.names().size();
  LOG(INFO) << fmt::format("Converting {}{} on {}", counted(std::ssize(list.images), "image"),
                           named > 1 ? fmt::format(" of {} classes", named) : "",
                           counted(options.threads, "thread"));

  if (validation) {
    validation->write(*tree, take_validation_part(list.images, options.val_fraction, options.seed),
                      list.classes, nullptr);
  }
  MeanImage mean(options.record.shorter_side);
  training.write(*tree, std::move(list.images), list.classes,
                 options.mean_file.empty() ? nullptr : &mean);
  // The mean goes first, because it alone can still fill the disk, unless its folder is yet to
  // come.
  const bool has_mean = !options.mean_file.empty();
  const bool is_mean_last = has_mean && awaits_its_folder(options);
  if (has_mean && !is_mean_last) write_mean(options.mean_file, mean.result());
  if (validation) validation->finish();
  training.finish();
  if (is_mean_last) {
    prepare_to_write(options.mean_file);
    write_mean(options.mean_file, mean.result());
  }
  if (has_mean) log_channel_values("mean_value", channel_means(mean.result()));
}

}  // namespace learner
