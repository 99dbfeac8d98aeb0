#include <set>

#include "data/augment/augment.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

Transform transform_of(const std::string& fields, caffe::Phase phase = caffe::TRAIN) {
  Transform transform = read_transform(
      net_from_text("layer { transform_param { " + fields + " } }", phase).layers[0].param);
  transform.fill = {9, 9, 9};
  return transform;
}

std::vector<Framing> framings(const Transform& transform, Size stored) {
  std::vector<Framing> all;
  all.reserve(2000);
  for (int i = 0; i < 2000; ++i) all.push_back(draw_framing(transform, stored, Random(i)));
  return all;
}

// The result's planes.
std::string augmented(const Transform& transform, const PixelFormat& format,
                      const std::string& planes, int seed) {
  const Image out({format.channels, transform.output_size(format.size)});
  augment(*planar_picture(format, planes), transform, Random(seed), out);
  return planar_bytes(out);
}

std::set<std::string> outcomes(const std::string& fields, const PixelFormat& format,
                               const std::string& planes) {
  const Transform transform = transform_of(fields);
  std::set<std::string> all;
  for (int seed = 0; seed < 500; ++seed) all.insert(augmented(transform, format, planes, seed));
  return all;
}

TEST_CASE("a random area keeps within its shares and proportions, and reaches them", "[data]") {
  const Transform transform = transform_of(
      "crop_size: 224 random_aspect_ratio_param { min_area_ratio: 0.08 aspect_ratio_change: 0.866 "
      "}");
  std::set<double> shares;
  std::multiset<double> ratios;
  for (const Framing& framing : framings(transform, {1000, 1000})) {
    const Rect& area = framing.source;
    REQUIRE((area.y >= 0 && area.x >= 0 && area.bottom() <= 1000 && area.right() <= 1000));
    REQUIRE(framing.resized == Size{224, 224});
    shares.insert(static_cast<double>(area.size.height * area.size.width) / 1e6);
    ratios.insert(static_cast<double>(area.size.width) / static_cast<double>(area.size.height));
  }
  CHECK(*shares.begin() == Approx(0.08).margin(0.005));
  CHECK(*shares.rbegin() > 0.95);
  CHECK(*ratios.begin() == Approx(0.75).margin(0.01));
  CHECK(*ratios.rbegin() == Approx(4.0 / 3).margin(0.01));
  CHECK(*std::next(ratios.begin(), 1000) == Approx(1).margin(0.02));

  const Rect fallback = draw_framing(transform, {30, 3000}, Random(1)).source;
  CHECK((fallback.y == 0 && fallback.x == 1480 && fallback.size == Size{30, 40}));
}

TEST_CASE("the shorter side is drawn from its range, and the proportions stay", "[data]") {
  std::set<Index> sides;
  for (const Framing& framing :
       framings(transform_of("crop_size: 8 random_resize_param { min_size: 10 max_size: 12 }"),
                {100, 50})) {
    REQUIRE(framing.resized.height == 2 * framing.resized.width);
    sides.insert(framing.resized.width);
  }
  CHECK(sides == std::set<Index>{10, 11, 12});
  const Transform tested = transform_of(
      "crop_size: 224 random_resize_param { min_size: 256 max_size: 256 }", caffe::TEST);
  const Framing centre = draw_framing(tested, {375, 500}, Random(1));
  CHECK((centre.resized == Size{256, 341} && centre.crop.y == 16 && centre.crop.x == 58));
}

TEST_CASE("NVIDIA's resize enlarges only if allowed, or to reach the crop", "[data]") {
  const std::string fields = "crop_size: 20 img_rand_resize_lower: 40 img_rand_resize_upper: 40 ";
  const auto framing = [&](const std::string& more, Size stored) {
    return draw_framing(transform_of(fields + more), stored, Random(1));
  };
  CHECK(framing("", {80, 160}).resized == Size{40, 80});
  CHECK(framing("", {80, 160}).interpolation == Interpolation::nearest);
  CHECK(framing("", {30, 60}).resized == Size{30, 60});
  CHECK(framing("", {10, 20}).resized == Size{20, 40});
  CHECK(framing("allow_upscale: true", {30, 60}).resized == Size{40, 80});
  CHECK(framing("vertical_stretch_lower: 2 vertical_stretch_upper: 2 horizontal_stretch_lower: 0.1 "
                "horizontal_stretch_upper: 0.1",
                {80, 160})
            .resized == Size{80, 20});
}

TEST_CASE("padding is filled, and is mirrored with the image", "[data]") {
  CHECK(outcomes("pad: 1 mirror: true", {1, {1, 2}}, "ab") ==
        std::set<std::string>{"\t\t", "ab", "ba", "\ta", "a\t", "\tb", "b\t"});
  CHECK(outcomes("pad: 1", {1, {1, 2}}, "ab") == std::set<std::string>{"\t\t", "ab", "\ta", "b\t"});
  CHECK(augmented(transform_of("pad: 1 crop_size: 3", caffe::TEST), {1, {1, 1}}, "a", 0) ==
        "\t\t\t\ta\t\t\t\t");
}

TEST_CASE("cutout fills a square around any pixel", "[data]") {
  CHECK(outcomes("cutout_size: 3", {1, {1, 4}}, "abcd") ==
        std::set<std::string>{"\t\tcd", "\t\t\td", "a\t\t\t", "ab\t\t"});
}

TEST_CASE("each change of colour does what its fields say", "[data]") {
  const auto colours = [](const std::string& fields) {
    return outcomes("distort_param { " + fields + " }", {3, {1, 1}}, {40, 40, 120});
  };
  using Colours = std::set<std::string>;
  CHECK(colours("brightness_prob: 1 brightness_delta: 1") ==
        Colours{{39, 39, 119}, {40, 40, 120}, {41, 41, 121}});
  CHECK(colours("contrast_prob: 0.5 contrast_lower: 0.5 contrast_upper: 0.5") ==
        Colours{{20, 20, 60}, {40, 40, 120}});
  CHECK(colours("saturation_prob: 1 saturation_lower: 0.5 saturation_upper: 0.5") ==
        Colours{{80, 80, 120}});
  CHECK(colours("hue_prob: 1 hue_delta: 1") ==
        Colours{{43, 40, 120}, {40, 40, 120}, {40, 43, 120}});
  CHECK(colours("random_order_prob: 1") == Colours{{120, 40, 40}, {40, 120, 40}, {40, 40, 120}});
}

TEST_CASE("a transform that cannot work names its field", "[data]") {
  const auto [fields, message] = GENERATE(table<std::string, std::string>({
      {"random_resize_param { min_size: 8 max_size: 9 }", "random_resize_param needs a crop_size"},
      {"crop_size: 4 random_resize_param { min_size: 8 }", "max_size is 0; it must be from 8"},
      {"crop_size: 4 random_aspect_ratio_param { min_area_ratio: 8 }", "min_area_ratio is 8"},
      {"crop_size: 4 random_aspect_ratio_param { aspect_ratio_change: nan }",
       "aspect_ratio_change is nan"},
      {"resize_param { height: 4 width: 4 } random_resize_param {}", "not both"},
      {"resize_param { resize_mode: FIT_SMALL_SIZE }", "only WARP"},
      {"resize_param { height: 4000000 width: 1 }", "height is 4000000"},
      {"distort_param { contrast_prob: 1 }", "give distort_param.contrast_lower and"},
  }));
  CHECK_THROWS_WITH(transform_of(fields), Catch::Contains(message));
}

}  // namespace
}  // namespace learner::testing
