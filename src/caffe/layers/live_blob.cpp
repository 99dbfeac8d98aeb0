#include "caffe/layers/live_blob.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"

namespace learner::caffe {

void LiveArray::reshape(const Shape& shape) {
  if (shape == shape_) return;
  if (is_fixed_)
    fail("a parameter of shape {} cannot be reshaped to {}", to_string(shape_), to_string(shape));
  Shape without_zeros = shape;  // A blob may be empty, for as long as no layer has to compute it.
  std::ranges::replace(without_zeros, 0, 1);
  if (std::ranges::any_of(shape, [](Index size) { return size < 0; }))
    fail("a blob cannot have the shape {}; no size may be negative", to_string(shape));
  check_shape(without_zeros);
  if (element_count(shape) != element_count(shape_)) source_.reset();
  if (element_count(shape) > capacity_) memory_.reset();
  shape_ = shape;
}

std::span<float> LiveArray::memory() {
  const Index count = element_count(shape_);
  if (!memory_) {
    capacity_ = std::max<Index>(count, 1);
    // Pages of zeros that nobody touches cost nothing.
    auto* zeros = static_cast<float*>(std::calloc(capacity_, sizeof(float)));
    if (zeros == nullptr) throw std::bad_alloc();
    memory_.reset(zeros, std::free);
    if (blank_ != 0) std::fill_n(zeros, capacity_, blank_);
  }
  return {memory_.get(), static_cast<std::size_t>(count)};
}

std::span<float> LiveArray::values() {
  if (const Source source = source_) (*source)(*this);  // The copy outlives its replacement.
  was_read_ = true;
  return memory();
}

std::shared_ptr<const Blob> LiveArray::copy() {
  const std::span<const float> all = values();
  return std::make_shared<const Blob>(Blob{shape_, {all.begin(), all.end()}});
}

std::shared_ptr<float> LiveArray::view() {
  values();
  is_exposed_ = true;
  if (is_watched_ && !first_seen_) first_seen_ = checksum();
  return memory_;
}

void LiveArray::assign(const Shape& shape, std::span<const float> values) {
  if (std::ssize(values) != element_count(shape))
    fail("a blob of shape {} cannot take the {} values of its pass", to_string(shape),
         values.size());
  reshape(shape);
  defer(nullptr);
  std::ranges::copy(values, memory().begin());
  if (is_watched_ && is_viewed()) first_seen_ = checksum();
}

std::uint64_t LiveArray::checksum() {
  const std::span<const float> all = memory();
  return learner::checksum({reinterpret_cast<const char*>(all.data()), all.size_bytes()});
}

void LiveArray::clear() {
  defer(nullptr);
  if (memory_) std::ranges::fill(memory(), blank_);
}

void LiveArray::defer(Source source) {
  source_ = std::move(source);
  first_seen_.reset();
  was_read_ = false;
  was_written_ = true;
}

}  // namespace learner::caffe
