#include "data/source.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/random.hpp"

namespace learner {
namespace {

constexpr Index kRecords = 4096;

// Each image is another stretch of one pool of bytes.
class RandomSource : public Source {
 public:
  RandomSource(const Shape& shape, Index joints)
      : format_{shape[0], {shape[1], shape[2]}},
        annotations_{{{1, kWholeImage, 1}}, std::vector<Joint>(joints, {{1, 1}, 1})} {
    check_shape(shape);
    const Random random(0);
    pool_.resize(element_count(shape) + kRecords);
    for (std::size_t i = 0; i < pool_.size(); ++i) pool_[i] = static_cast<char>(random.bits(i));
  }

  Index size() const override { return kRecords; }

  Record read(Index number) const override {
    Image image(format_);
    std::copy_n(&pool_[number], pool_.size() - kRecords, reinterpret_cast<char*>(image.data));
    return {decoded_picture(std::move(image)), {0}, annotations_};
  }

  std::string describe(Index number) const override {
    return fmt::format("random image {}", number);
  }

  std::uint64_t fingerprint() const override { return checksum(pool_); }

 private:
  PixelFormat format_;
  Annotations annotations_;
  std::string pool_;
};

class RandomRows : public Source {
 public:
  explicit RandomRows(Shape shape) : shape_(std::move(shape)) { check_shape(shape_); }

  Index size() const override { return kRecords; }
  RecordFormat format() const override { return {std::nullopt, {shape_, {}}}; }

  Record read(Index number) const override {
    Record record{nullptr, std::vector<float>(element_count(shape_) + 1)};
    const Random random(number);
    for (std::size_t i = 0; i + 1 < record.values.size(); ++i)
      record.values[i] = static_cast<float>(random.bits(i / 64) >> i % 64 & 1);
    return record;
  }

  std::string describe(Index number) const override { return fmt::format("random row {}", number); }
  std::uint64_t fingerprint() const override { return checksum(to_string(shape_)); }

 private:
  Shape shape_;
};

}  // namespace

RecordFormat Source::format() const {
  constexpr Index kMostTried = 64;
  const auto format_of = [&](Index number) {
    const Record record = read(number);
    return RecordFormat{.image = record.picture->format(),
                        .fields = std::vector<Shape>(record.values.size()),
                        .has_objects = record.annotations.has_value(),
                        .joints = record.annotations ? std::ssize(record.annotations->joints) : 0};
  };
  for (Index number = 0; number < std::min(size(), kMostTried); ++number) {
    try {
      return format_of(number);
    } catch (const Error&) {
      // Whoever reads the record will report it.
    }
  }
  return with_context(describe(0), [&] { return format_of(0); });
}

std::vector<Index> spread_sample(Index size, Index most) {
  const Index count = std::min(size, most);
  std::vector<Index> numbers(count);
  for (Index i = 0; i < count; ++i) numbers[i] = size * (i + 1) / count - 1;
  return numbers;
}

bool is_sorted_by_class(const Source& source) {
  constexpr Index kPairs = 64;
  std::map<Index, int> labels;
  for (const Index first : spread_sample(source.size() - 1, kPairs)) {
    for (const Index number : {first, first + 1}) {
      if (const std::optional<int> label = source.label(number)) labels[number] = *label;
    }
  }
  std::map<int, double> counts;
  double pairs = 0;
  double changes = 0;
  for (const auto& [number, label] : labels) {
    ++counts[label];
    const auto next = labels.find(number + 1);
    if (next == labels.end()) continue;
    ++pairs;
    if (next->second != label) ++changes;
  }
  // What a random order of these labels would show.
  const auto total = static_cast<double>(labels.size());
  double expected_changes = pairs;
  double log_of_orders = std::lgamma(total + 1);
  for (const auto& [label, count] : counts) {
    expected_changes -= pairs * count * count / (total * total);
    log_of_orders -= std::lgamma(count + 1);
  }
  constexpr double kLeastTellingChanges = 8;
  constexpr double kLeastTellingOrders = 1e4;
  const bool ascends = std::ranges::is_sorted(labels, {}, &decltype(labels)::value_type::second);
  return (ascends && log_of_orders > std::log(kLeastTellingOrders)) ||
         (expected_changes >= kLeastTellingChanges && changes < expected_changes / 3);
}

std::shared_ptr<const Source> random_source(const Shape& shape, Index joints) {
  if (shape.size() != 3) return std::make_shared<RandomRows>(shape);
  return std::make_shared<RandomSource>(shape, joints);
}

}  // namespace learner
