#include "data/source.hpp"

#include <algorithm>
#include <map>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/random.hpp"

namespace learner {
namespace {

// Each image is another stretch of one pool of bytes.
class RandomSource : public Source {
 public:
  explicit RandomSource(const Shape& shape) : format_{shape[0], {shape[1], shape[2]}} {
    check_shape(shape);
    const Random random(0);
    pool_.resize(element_count(shape) + kRecords);
    for (std::size_t i = 0; i < pool_.size(); ++i) pool_[i] = static_cast<char>(random.bits(i));
  }

  Index size() const override { return kRecords; }

  Record read(Index number) const override {
    Image image(format_);
    std::copy_n(&pool_[number], pool_.size() - kRecords, reinterpret_cast<char*>(image.data));
    return {decoded_picture(std::move(image)), {0}};
  }

  std::string describe(Index number) const override {
    return fmt::format("random image {}", number);
  }

  std::uint64_t fingerprint() const override { return checksum(pool_); }

 private:
  static constexpr Index kRecords = 4096;
  PixelFormat format_;
  std::string pool_;
};

}  // namespace

RecordFormat Source::format() const {
  return {with_context(describe(0), [&] { return read(0).picture->format(); }), {Shape{}}};
}

std::vector<Index> spread_sample(Index size, Index most) {
  const Index count = std::min(size, most);
  std::vector<Index> numbers(count);
  for (Index i = 0; i < count; ++i) numbers[i] = size * (i + 1) / count - 1;
  return numbers;
}

bool is_sorted_by_class(const Source& source) {
  constexpr Index kPairs = 64;
  std::map<int, double> counts;
  double pairs = 0;
  double changes = 0;
  for (const Index number : spread_sample(source.size() - 1, kPairs)) {
    const std::optional<int> label = source.label(number);
    if (!label) continue;
    ++pairs;
    ++counts[*label];
    if (label != source.label(number + 1)) ++changes;
  }
  // In a random order, neighbours differ as often as any two records do. With one large class that
  // is seldom, and then nothing can be told.
  double expected = pairs;
  for (const auto& [label, count] : counts) expected -= count * count / pairs;
  constexpr double kLeastTelling = 8;
  return expected >= kLeastTelling && changes < expected / 3;
}

std::shared_ptr<const Source> random_source(const Shape& shape) {
  return std::make_shared<RandomSource>(shape);
}

}  // namespace learner
