#include "data/image/picture.hpp"
#include "support/catch.hpp"

// It needs FILE.
#include <jpeglib.h>

#include "base/random.hpp"
#include "data/image/processing.hpp"

namespace learner::testing {
namespace {

Image noise(Size size, std::uint64_t seed) {
  Image image({3, size});
  for (Index i = 0; i < size.height * image.row_bytes; ++i) image.data[i] = Random(seed).bits(i);
  return image;
}

std::string with_orientation(std::string jpeg, int tag) {
  using namespace std::string_literals;
  return jpeg.insert(2, "\xff\xe1\0\x22"s +
                            "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s +
                            static_cast<char>(tag) + "\0\0\0\0\0\0\0"s);
}

// With one of the ways to sample the chroma, and in one scan or many.
std::string varied_jpeg(const Image& image, int variant) {
  jpeg_error_mgr errors;
  jpeg_compress_struct state;
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  jpeg_mem_dest(&state, &bytes, &size);
  state.image_height = image.size.height;
  state.image_width = image.size.width;
  state.input_components = 3;
  state.in_color_space = JCS_EXT_BGR;
  jpeg_set_defaults(&state);
  state.comp_info[0].h_samp_factor = 1 << variant % 3;
  state.comp_info[0].v_samp_factor = 1 << variant / 3 % 2;
  if (variant / 6 % 2 == 1) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  for (Index y = 0; y < image.size.height; ++y) {
    JSAMPROW row = image.row(y);
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

Rect random_part(Size size, const Random& random) {
  const auto y = static_cast<Index>(random.below(0, size.height));
  const auto x = static_cast<Index>(random.below(1, size.width));
  return {y,
          x,
          {1 + static_cast<Index>(random.below(2, size.height - y)),
           1 + static_cast<Index>(random.below(3, size.width - x))}};
}

TEST_CASE("a part that is decoded alone equals that part of the whole", "[image]") {
  for (int seed = 0; seed < 400; ++seed) {
    const Random random(seed);
    const Size size = random_part({150, 150}, random.fork(0)).size;
    const Image image = noise(size, seed);
    const auto picture =
        open_picture(seed % 9 == 0 ? encode_image(image, "PNG")
                                   : with_orientation(varied_jpeg(image, seed / 9), seed % 9),
                     seed % 5 == 0 ? Colours::grey : Colours::bgr);
    const Rect part = random_part(picture->format().size, random.fork(1));
    CAPTURE(seed);
    REQUIRE(picture->format().size == Orientation::from_exif(seed % 9).upright(size));
    const std::string alone = planar_bytes(picture->decode(part, 1).part(part));
    REQUIRE((alone == planar_bytes(picture->decode_all().part(part))));
  }
}

TEST_CASE("a part of a resized picture depends on no pixel that was left out", "[image]") {
  for (int seed = 0; seed < 600; ++seed) {
    const Random random(seed);
    const Size stored{100 + seed % 37, 260 - seed % 41};
    const std::string file = with_orientation(varied_jpeg(noise(stored, seed), seed / 9), seed % 9);
    const auto picture = open_picture(file, Colours::bgr);
    const Size upright = picture->format().size;
    const Rect source = seed % 2 == 0 ? Rect::whole(upright) : random_part(upright, random.fork(0));
    const Size size = random_part({seed % 3 == 0 ? 200 : 40, 60}, random.fork(1)).size;
    const Rect kept = random_part(size, random.fork(2));
    const auto interpolation = static_cast<Interpolation>(seed % 5);
    CAPTURE(seed);
    const std::string alone = planar_bytes(picture->resize(source, size, interpolation, kept).kept);
    const Picture::Resized all = picture->resize(source, size, interpolation, Rect::whole(size));
    REQUIRE((alone == planar_bytes(all.kept.part(kept))));
  }
}

TEST_CASE("a JPEG that is reduced while it is decoded shows the same scene", "[image]") {
  const Image smooth = resized(noise({6, 8}, 1), {480, 640}, Interpolation::cubic);
  const auto picture = open_picture(encode_image(smooth, "JPEG"), Colours::bgr);
  CHECK(picture->decode(Rect::whole(smooth.size), 8).size == Size{60, 80});
  const Rect source{64, 128, {320, 400}};
  const Index side = GENERATE(36, 70, 150);
  const Size size{side, side};
  const std::string got =
      planar_bytes(picture->resize(source, size, Interpolation::area, Rect::whole(size)).kept);
  const std::string want = planar_bytes(resized(smooth.part(source), size, Interpolation::area));
  double distance = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    distance += std::abs(static_cast<unsigned char>(got[i]) - static_cast<unsigned char>(want[i]));
  }
  CHECK(distance / static_cast<double>(got.size()) < 2);
}

TEST_CASE("a JPEG may lack its end mark, but none of its pixels", "[image]") {
  const std::string file = encode_image(noise({40, 40}, 1), "JPEG");
  const auto check = [&](std::size_t cut) {
    open_picture(file.substr(0, file.size() - cut), Colours::bgr)->check_whole();
  };
  CHECK_NOTHROW(check(2));
  CHECK_THROWS_WITH(check(40), Catch::Contains("it is truncated"));

  const std::string start = file.substr(0, file.size() / 2);
  CHECK_THROWS_WITH(open_picture(start + std::string(9000, '\0'), Colours::bgr)->check_whole(),
                    Catch::Contains("it is truncated"));
  CHECK_NOTHROW(open_picture(start + "\xff\xd9", Colours::bgr, Flaws::tolerated)->check_whole());
  CHECK_THROWS_WITH(open_picture(start + "\xff\xd9", Colours::bgr, Flaws::refused)->check_whole(),
                    Catch::Contains("is missing"));
}

}  // namespace
}  // namespace learner::testing
