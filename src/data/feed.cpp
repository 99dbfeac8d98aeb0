#include "data/feed.hpp"

#include <cstring>

#include "base/error.hpp"
#include "data/augment_boxes.hpp"
#include "data/augment_person.hpp"

namespace learner {
namespace {

void check_format(const Feed::Images& images, const PixelFormat& format) {
  const PixelFormat& first = images.first;
  if (format.is_float != first.is_float) fail("the database mixes bytes and floats");
  if (format.channels != first.channels) {
    fail("it has {} channels, but the first record has {}; for encoded images, set force_color",
         format.channels, first.channels);
  }
  if (format.size != first.size && !images.transform.takes_any_size()) {
    fail(
        "it has shape {}, but the first record has {}; convert the images to one size, resize them "
        "with resize_param, or use crop_size with mean_value",
        to_string(format.shape()), to_string(first.shape()));
  }
}

// The fields of a record with annotations follow from what is drawn.
SampleWindow transform_record(Record& record, const Transform& transform, const Random& random,
                              Index row, const Pixels& out) {
  if (std::holds_alternative<std::monostate>(transform.annotations))
    return augment(*record.picture, transform, random, out);
  if (!record.annotations) fail("it has no annotations, though the first record has");
  record.values.clear();
  if (std::holds_alternative<PersonRule>(transform.annotations))
    return augment_person(*record.picture, *record.annotations, transform, random, out,
                          record.values);
  return augment_with_boxes(*record.picture, *record.annotations, transform, random, row, out,
                            record.values);
}

void write_image(const Feed::Images& images, Record& record, Index number, Index row,
                 std::byte* buffer) {
  check_format(images, record.picture->format());
  PixelFormat format = images.first;
  format.size = images.transform.output_size(format.size);
  const Index bytes = format.size.height * format.size.width * format.pixel_bytes();
  const SampleWindow window =
      transform_record(record, images.transform, images.random.fork(number), row,
                       Pixels(format, buffer + images.pixels + row * bytes));
  std::memcpy(buffer + images.windows + row * sizeof(window), &window, sizeof(window));
}

}  // namespace

void Feed::write_sample(Index number, Index record, Index row, std::byte* buffer) const {
  try {
    Record content = source->read(record);
    if (images) write_image(*images, content, number, row, buffer);
    if (!fields.empty() && content.values.empty()) fail("it has annotations in place of a label");
    const float* values = content.values.data();
    for (const Field& field : fields) {
      const std::size_t bytes = field.values * sizeof(float);
      std::memcpy(buffer + field.offset + row * bytes, values, bytes);
      values += field.values;
    }
  } catch (const Error&) {
    with_context(fmt::format("{}: {}", where, source->describe(record)), [] { throw; });
  }
}

Index Feed::sample_values() const {
  Index values = images ? element_count(images->first.shape()) : 0;
  for (const Field& field : fields) values += field.values;
  return values;
}

}  // namespace learner
