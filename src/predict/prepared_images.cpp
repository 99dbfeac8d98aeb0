#include "predict/prepared_images.hpp"

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "data/database.hpp"
#include "image/processing.hpp"
#include "predict/recipe.hpp"

namespace learner {

PreparedImages::PreparedImages(const ImageSet& set, const wire::Preprocessing& recipe)
    : set_(set),
      first_{recipe.storage().channels(), {recipe.height(), recipe.width()}},
      colours_(recipe.has_alpha()         ? Colours::as_stored
               : first_.channels % 3 != 0 ? Colours::grey
                                          : Colours::bgr),
      options_{.grey = recipe.has_converted_channels() ? recipe.converted_channels() == 1
                                                       : colours_ == Colours::grey,
               .size = {recipe.storage().resize_height(), recipe.storage().resize_width()},
               .shorter_side = recipe.storage().resize_shorter(),
               .encoded = recipe.storage().encoded() || recipe.has_converted_channels() ||
                          recipe.has_alpha(),
               .encoding = recipe.storage().encoding()},
      images_each_(colours_ == Colours::grey ? first_.channels
                                             : first_.channels / (recipe.has_alpha() ? 4 : 3)),
      is_rgb_(colours_ == Colours::bgr &&
              recipe.storage().channel_order() == wire::DatabaseInfo::RGB),
      keeps_sizes_(images_each_ == 1 && keeps_sizes(recipe)),
      least_side_(transform_of(recipe).resizes() ? 1 : recipe.transform().crop_size()) {
  format_ = {first_, {}, recipe.storage().sizes_differ(), recipe.storage().has_resize_shorter()};
  if (std::ssize(set.images) % images_each_ == 0) return;
  fail("the net takes {} channels, which are {} images in a row, but there are {} images",
       first_.channels, images_each_, set.images.size());
}

// It goes through a record, so that the pixels are those that `test` reads, lossy or not.
std::unique_ptr<Picture> PreparedImages::picture(const std::string& name) const {
  const std::string file = set_.folder.read(set_.folder.find(name).value_or(name));
  caffe::Datum datum;
  datum.ParseFromString(make_record(file, 0, options_, false).datum);
  std::unique_ptr<Picture> stored = picture_of(std::move(datum), colours_, Flaws::refused);
  if (colours_ == Colours::as_stored && stored->format().channels != 4)
    fail("it has no alpha channel, which the net takes");
  const Size own = stored->format().size;
  const double growth = std::max(own.scale_to_shorter(least_side_), 1.0);
  const Size size = keeps_sizes_ ? own.scaled(growth, growth) : first_.size;
  if (size == own) return stored;
  return decoded_picture(resized(stored->decode_all(), size, Interpolation::linear));
}

std::unique_ptr<Picture> PreparedImages::joined(Index number) const {
  PixelFormat format = first_;
  std::string planes;
  for (Index i = number * images_each_; i < (number + 1) * images_each_; ++i) {
    const std::string& name = set_.images[i].name;
    std::unique_ptr<Picture> part =
        with_context(set_.folder.describe(name), [&] { return picture(name); });
    if (images_each_ == 1 && !is_rgb_) return part;
    format.size = part->format().size;
    std::string bytes = planar_bytes(part->decode_all());
    const Index plane = format.size.height * format.size.width;
    if (is_rgb_) std::swap_ranges(bytes.begin(), bytes.begin() + plane, bytes.end() - plane);
    planes += bytes;
  }
  return planar_picture(format, std::move(planes));
}

Record PreparedImages::read(Index number) const {
  try {
    return {joined(number), {}};
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    complaints_[number] = printable(error.what());
  }
  return {planar_picture(first_, std::string(element_count(first_.shape()), '\0')), {}};
}

std::string PreparedImages::complaint(Index number) const {
  const std::lock_guard lock(mutex_);
  const auto found = complaints_.find(number);
  return found == complaints_.end() ? "" : found->second;
}

std::string PreparedImages::describe(Index number) const {
  return "the image " + printable(set_.folder.describe(first_image(number).name));
}

std::uint64_t PreparedImages::fingerprint() const {
  std::uint64_t sum = 0;
  for (const ImageSet::Entry& image : set_.images) sum = checksum(image.name, sum);
  return sum;
}

}  // namespace learner
