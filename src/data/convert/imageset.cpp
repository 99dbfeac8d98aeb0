#include "data/convert/imageset.hpp"

#include <glog/logging.h>

#include <numeric>
#include <set>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "base/outputs.hpp"
#include "base/random.hpp"
#include "base/terminal.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "data/convert/archive.hpp"
#include "data/convert/inspect.hpp"
#include "data/sources/database.hpp"
#include "data/sources/database_writer.hpp"

namespace learner::data {
namespace {

using Images = std::vector<ListedImage>;

constexpr Index kFilesPrefetched = 64;

// Absolute, and with no slash at its end.
Path normal(const Path& name) {
  return (std::filesystem::absolute(name) / "").lexically_normal().parent_path();
}

template <class T>
void shuffle(std::vector<T>& items, const Random& random) {
  for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random.below(i, i)]);
}

// Takes that fraction of each class out of `images`, and leaves each at least one.
Images take_validation_part(Images& images, double fraction, std::uint64_t seed) {
  std::map<int, std::vector<std::size_t>> classes;
  // A list may repeat a file, which must not be on both sides.
  std::map<std::string_view, std::size_t> firsts;
  std::vector<std::size_t> first_of;
  for (std::size_t i = 0; i < images.size(); ++i) {
    first_of.push_back(firsts.emplace(images[i].name, i).first->second);
    if (first_of[i] == i) classes[images[i].label].push_back(i);
  }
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
    (is_taken[first_of[i]] ? taken : kept).push_back(std::move(images[i]));
  if (taken.empty())
    fail("--val_fraction {:g} selects no image from any class; raise it", fraction);
  images = std::move(kept);
  return taken;
}

// What the databases of one conversion could not read.
class Losses {
 public:
  Losses(const ImagesetOptions& options, const ImageList& list)
      : options_(options), list_(list), listed_(std::ssize(list.images)) {
    for (const ListedImage& image : list.images) ++left_[image.label];
  }

  void add(const ListedImage& image, const std::string& line) {
    constexpr Index kImagesForEachLost = 100;
    constexpr Index kMostLogged = 20;
    LOG_IF(WARNING, ++lost_ <= kMostLogged) << "Skipping an image: " << line;

    if (options_.skips_broken) return;
    const char* remedy =
        "so nothing is written; correct them, or leave them out with --skip_broken";
    if (--left_[image.label] == 0)
      fail("no image of class {} can be read, {}. For example, {}",
           label_text(image.label, list_.classes), remedy, line);
    if (lost_ * kImagesForEachLost > listed_)
      fail("more than 1 in {} of the {} images cannot be read, {}. For example, {}",
           kImagesForEachLost, listed_, remedy, line);
  }

 private:
  const ImagesetOptions& options_;
  const ImageList& list_;
  const Index listed_;
  std::map<int, Index> left_;
  Index lost_ = 0;
};

// Fills one database.
class ImagesetConversion {
 public:
  ImagesetConversion(const ImagesetOptions& options, const Path& database)
      : options_(options), database_(database), writer_(database, options.overwrites) {}

  const Path& scratch() const { return writer_.scratch(); }

  // `mean` may be null.
  void write(const FileTree& tree, Images images, const ClassNames& classes, MeanImage* mean,
             Losses& losses) {
    if (options_.shuffles) shuffle(images, Random(options_.seed));
    listed_ = std::ssize(images);
    ProgressMeter meter("Converted", listed_, "images");
    const auto make = [&](Index i) {
      if (i + kFilesPrefetched < listed_) tree.prefetch(images[i + kFilesPrefetched].name);
      return convert(tree, images[i], mean != nullptr);
    };
    run_in_order(listed_, options_.threads, make, [&](Index i, const Outcome& outcome) {
      meter.reach(i);
      if (!outcome.record) {
        return losses.add(images[i], skipped_.emplace_back(printable(tree.describe(outcome.name) +
                                                                     ": " + outcome.complaint)));
      }
      note_shape(outcome.record->shape, tree.describe(outcome.name), mean != nullptr);
      if (mean != nullptr) mean->add(*outcome.record->pixels);
      writer_.add(fmt::format("{:08}_{}", i, outcome.name), outcome.record->datum);
    });
    if (std::ssize(skipped_) == listed_)
      fail("none of the images for {} can be read", database_.string());
    writer_.describe(info(), classes);
    writer_.list_skipped(skipped_);
    writer_.sync();
  }

  void finish() {
    writer_.finish();
    LOG_IF(WARNING, !skipped_.empty())
        << fmt::format("Skipped {} of {} images; {} lists them.", skipped_.size(), listed_,
                       (database_ / kSkippedFile).string());
    const RecordOptions& record = options_.record;
    LOG_IF(WARNING, !size_mismatch_.empty() && !record.resizes() && !record.encoded)
        << size_mismatch_ << ", or else the Data layer must crop or resize them";
    LOG(INFO) << "Wrote " << database_.string();
    LOG(INFO) << "Processed " << listed_ - std::ssize(skipped_) << " files.";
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
    } catch (const MachineError&) {
      throw;
    } catch (const Error& error) {
      outcome.complaint = error.what();
    }
    return outcome;
  }

  void note_shape(const Shape& shape, const std::string& file, bool has_mean) {
    if (first_shape_.empty()) first_shape_ = shape;
    if (shape == first_shape_ || !size_mismatch_.empty()) return;
    size_mismatch_ = fmt::format(
        "{} has shape {}, but the first image has {}; give --resize_height and --resize_width",
        printable(file), to_string(shape), to_string(first_shape_));
    if (options_.checks_size) throw Error(size_mismatch_);
    if (has_mean && !options_.record.resizes())
      fail("a mean image needs images of the same size: {}", size_mismatch_);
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
    if (options_.val_fraction > 0 && database_ == options_.val_database)
      info.set_is_split_off(true);
    if (options_.val_fraction > 0 && !info.is_split_off())
      info.set_validation(normal(options_.val_database).lexically_relative(normal(database_)));
    return info;
  }

  const ImagesetOptions& options_;
  const Path database_;
  DatabaseWriter writer_;
  Index listed_ = 0;
  std::vector<std::string> skipped_;
  Shape first_shape_;
  std::string size_mismatch_;  // The first mismatch.
};

bool is_inside(const Path& path, const Path& folder) {
  return *normal(path).lexically_relative(normal(folder)).begin() != "..";
}

// The names of the images, from the keys.
std::set<std::string> image_names(const Database& database) {
  std::set<std::string> names;
  for (Index i = 0; i < database.size(); ++i) {
    const std::string key = database.key(i);
    names.insert(key.substr(key.find('_') + 1));
  }
  return names;
}

std::optional<Database> database_at(const Path& path) {
  try {
    return std::optional<Database>(std::in_place, path);
  } catch (const Error&) {
    return std::nullopt;  // Then nothing can be tested on it either.
  }
}

// An earlier split's validation images must not end up in the training set while its validation
// database still exists.
void check_earlier_splits(const ImagesetOptions& options, const FileTree& tree,
                          const Images& training) {
  const std::optional<Database> old = database_at(options.database);
  std::set<Path> others{normal(options.database).string() + "_val"};
  if (old && old->storage().has_validation())
    others.insert(normal(normal(options.database) / old->storage().validation()));
  if (options.val_fraction > 0) others.erase(normal(options.val_database));
  for (const Path& path : others) {
    const std::optional<Database> other = database_at(path);
    if (!other) continue;
    const wire::DatabaseInfo info = other->storage();
    // Before version 3 nothing marks a split, but two folders may have files of the same names.
    const bool may_be_split = info.format_version() < 3 && old.has_value();
    if (!info.is_split_off() && !may_be_split) continue;
    const std::set<std::string> its_names = image_names(*other);
    std::set<std::string> held_out = its_names;
    for (const std::string& name :
         info.is_split_off() ? std::set<std::string>() : image_names(*old))
      held_out.erase(name);
    // The images may since have moved to other folders.
    const bool is_stale = info.is_split_off() && old.has_value();
    for (const std::string& name : is_stale ? its_names : std::set<std::string>())
      held_out.insert(Path(name).filename());
    for (const ListedImage& image : training) {
      const Path name = tree.find(image.name).value_or(image.name);
      if (!held_out.contains(name) && !(is_stale && held_out.contains(name.filename()))) continue;
      fail(
          "{} is from an earlier split, and its images, such as {}, would now be in {} too; remove "
          "it, or replace it with --val_fraction and --val_db",
          path.string(), printable(image.name), options.database.string());
    }
  }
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

// Checks before the work starts whatever could fail at its end.
void check_outputs(const ImagesetOptions& options) {
  const bool splits = options.val_fraction > 0;
  if (splits && (is_inside(options.val_database, options.database) ||
                 is_inside(options.database, options.val_database))) {
    fail<UsageError>("--val_db and {} must be separate folders, neither inside the other",
                     options.database.string());
  }
  if (options.mean_file.empty()) return;
  if (is_inside(options.database, options.mean_file))
    fail<UsageError>("--mean_file must name a file");
  if (!awaits_its_folder(options))
    prepare_output(options.mean_file, existing_unless(options.overwrites));
}

}  // namespace

void convert_imageset(const ImagesetOptions& options) {
  check_outputs(options);
  std::optional<ClassNames> classes;
  if (!options.labels.empty()) classes = ClassNames::read(options.labels, options.encoding);
  ImageList list;
  if (!options.list.empty())
    list = parse_image_list(read_text_file(options.list, options.encoding), options.list, classes);

  ImagesetConversion training(options, options.database);
  std::optional<ImagesetConversion> validation;
  if (options.val_fraction > 0) validation.emplace(options, options.val_database);
  const std::unique_ptr<FileTree> tree = open_tree(options.root, training.scratch());
  if (options.list.empty()) list = list_class_folders(*tree, options, classes);
  if (!has_some(*tree, list.images)) {
    fail("none of the {} listed images could be read; is \"{}\" their folder? For example, {}{}",
         list.images.size(), options.root, printable(tree->describe(list.images.front().name)),
         shorter_path_hint(*tree, list.images));
  }
  const std::size_t named = list.classes.names().size();
  LOG(INFO) << fmt::format("Converting {}{} on {}", counted(std::ssize(list.images), "image"),
                           named > 1 ? fmt::format(" of {} classes", named) : "",
                           counted(options.threads, "thread"));

  Losses losses(options, list);
  Images held_out =
      validation ? take_validation_part(list.images, options.val_fraction, options.seed) : Images();
  check_earlier_splits(options, *tree, list.images);
  if (validation) validation->write(*tree, std::move(held_out), list.classes, nullptr, losses);
  MeanImage mean(options.record.shorter_side);
  training.write(*tree, std::move(list.images), list.classes,
                 options.mean_file.empty() ? nullptr : &mean, losses);
  // The mean is written first, because only it can still fill the disk, unless its folder does not
  // exist yet.
  const bool has_mean = !options.mean_file.empty();
  const bool is_mean_last = has_mean && awaits_its_folder(options);
  if (has_mean && !is_mean_last) caffe::write_mean(options.mean_file, mean.result());
  if (validation) validation->finish();
  training.finish();
  if (is_mean_last) {
    prepare_folder_of(options.mean_file);
    caffe::write_mean(options.mean_file, mean.result());
  }
  if (has_mean) log_channel_values("mean_value", caffe::channel_means(mean.result()));
}

}  // namespace learner::data
