#include <cstdio>

// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "data/image/codec.hpp"

namespace learner::data::codec {
namespace {

constexpr int kQuality = 95;
// Encoders write about ten. Each one is a pass over the whole image.
constexpr int kMostScans = 500;
constexpr std::size_t kMostLastZeros = 16;
// Chroma at the edge of a partly decoded area lacks its neighbours.
constexpr Index kEdgePixels = 4;

// Many photographs have a harmless flaw that earns a warning; missing pixels are not harmless.
struct Complaints : jpeg_error_mgr {
  Complaints() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = on_error;
    emit_message = on_message;
  }

  [[noreturn]] static void on_error(j_common_ptr state) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    state->err->format_message(state, text.data());
    fail("its JPEG data cannot be {}: {}", state->is_decompressor != 0 ? "decoded" : "encoded",
         text.data());
  }

  static void on_message(j_common_ptr state, int /*level*/) {
    auto& self = *static_cast<Complaints*>(state->err);
    if (self.msg_code == JWRN_JPEG_EOF) self.file_has_ended = true;
    const bool lacks_data = self.msg_code == JWRN_HIT_MARKER || self.msg_code == JWRN_MUST_RESYNC;
    if (self.file_has_ended &&
        (lacks_data || (self.has_several_scans && !is_in_last_scan(state)))) {
      fail("its JPEG data cannot be decoded: it is truncated");
    }
    if (lacks_data && self.refuses_flaws) fail("a part of its JPEG data is missing");
  }

  static bool is_in_last_scan(j_common_ptr common) {
    const auto& state = *reinterpret_cast<j_decompress_ptr>(common);
    if (state.coef_bits == nullptr) return false;
    return std::all_of(
        state.coef_bits, state.coef_bits + state.num_components,
        [](const auto& missing_bits) { return std::ranges::count(missing_bits, 0) == DCTSIZE2; });
  }

  bool file_has_ended = false;
  bool has_several_scans = false;
  bool refuses_flaws = false;
};

void limit_scans(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMostScans) {
    fail("its JPEG data exceeds the limit of {} scans", kMostScans);
  }
}

// Inks are stored inverted, as Photoshop writes them.
Image from_inks(const Pixels& inks, const Rect& needed) {
  Image image({3, inks.size});
  for (Index y = needed.y; y < needed.bottom(); ++y) {
    for (Index x = needed.x; x < needed.right(); ++x) {
      const std::uint8_t* cmyk = inks.row(y) + 4 * x;
      for (Index c = 0; c < 3; ++c) image.row(y)[3 * x + c] = (cmyk[2 - c] * cmyk[3] + 127) / 255;
    }
  }
  return image;
}

class JpegDecoder : Immovable {
 public:
  explicit JpegDecoder(std::string_view file) {
    // A download that stopped may have left zeros, which would decode as pixels.
    file = file.substr(0, file.find_last_not_of('\0') + kMostLastZeros);
    state_.err = &complaints_;
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  Header header() {
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&state_, TRUE);
    Header header{{state_.image_height, state_.image_width}, state_.num_components == 1};
    for (const auto* marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!data.starts_with("Exif")) continue;
      header.orientation = exif_orientation(data);
      break;
    }
    return header;
  }

  Image decode(const DecodeOptions& options) {
    jpeg_read_header(&state_, TRUE);
    complaints_.has_several_scans = jpeg_has_multiple_scans(&state_) != 0;
    complaints_.refuses_flaws = options.refuses_flaws;
    const bool has_inks = state_.num_components == 4;
    state_.out_color_space = has_inks ? JCS_CMYK : options.grey ? JCS_GRAYSCALE : JCS_EXT_BGR;
    state_.scale_denom = options.reduction;
    jpeg_start_decompress(&state_);
    Image image({state_.output_components, {state_.output_height, state_.output_width}});
    const Index by = options.reduction;
    const Rect& full = options.needed;
    const Rect needed =
        Rect{full.y / by, full.x / by, {full.size.height / by, full.size.width / by}}
            .grown(kEdgePixels)
            .within(Rect::whole(image.size));
    read_rows(needed, image);
    return has_inks ? from_inks(image, needed) : std::move(image);
  }

 private:
  // Rows above are only parsed, and rows below are not read at all.
  void read_rows(const Rect& needed, const Pixels& image) {
    auto left = static_cast<JDIMENSION>(needed.x);
    auto width = static_cast<JDIMENSION>(needed.size.width);
    // libjpeg-turbo 2.1 misplaces the chroma of 4:1:0 when it both crops and reduces.
    const bool can_crop = state_.max_h_samp_factor * state_.max_v_samp_factor <= 4;
    if (can_crop) jpeg_crop_scanline(&state_, &left, &width);
    if (!can_crop) left = 0;
    if (needed.y > 0) jpeg_skip_scanlines(&state_, needed.y);
    std::vector<JSAMPROW> rows(needed.bottom());
    for (Index y = needed.y; y < needed.bottom(); ++y) {
      rows[y] = image.row(y) + left * image.channels;
    }
    for (Index y = needed.y; y < needed.bottom();) {
      y += jpeg_read_scanlines(&state_, &rows[y], needed.bottom() - y);
    }
  }

  Complaints complaints_;
  jpeg_progress_mgr progress_{limit_scans, 0, 0, 0, 0};
  jpeg_decompress_struct state_{};
};

// libjpeg's own destination in memory leaks its buffer when an error interrupts it.
struct StringDestination : jpeg_destination_mgr {
  StringDestination() : jpeg_destination_mgr{nullptr, 0, start, grow, trim} {}

  static StringDestination& of(j_compress_ptr state) {
    return *static_cast<StringDestination*>(state->dest);
  }
  static void start(j_compress_ptr state) { grow(state); }
  static boolean grow(j_compress_ptr state) {
    StringDestination& self = of(state);
    const std::size_t used = self.bytes.size();
    self.bytes.resize(std::max<std::size_t>(2 * used, 1 << 16));
    self.next_output_byte = reinterpret_cast<JOCTET*>(&self.bytes[used]);
    self.free_in_buffer = self.bytes.size() - used;
    return TRUE;
  }
  static void trim(j_compress_ptr state) {
    of(state).bytes.resize(of(state).bytes.size() - of(state).free_in_buffer);
  }

  std::string bytes;
};

}  // namespace

const Codec kJpeg{[](std::string_view file) { return JpegDecoder(file).header(); },
                  [](std::string_view file, const DecodeOptions& options) {
                    return JpegDecoder(file).decode(options);
                  }};

std::string encode_jpeg(const Pixels& pixels) {
  Complaints complaints;
  StringDestination destination;
  jpeg_compress_struct state{};
  state.err = &complaints;
  jpeg_create_compress(&state);
  const Owned<j_compress_ptr, jpeg_destroy_compress> owner(&state);
  state.dest = &destination;
  state.image_height = pixels.size.height;
  state.image_width = pixels.size.width;
  state.input_components = static_cast<int>(pixels.channels);
  state.in_color_space = pixels.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, kQuality, TRUE);
  jpeg_start_compress(&state, TRUE);
  for (Index y = 0; y < pixels.size.height; ++y) {
    JSAMPROW row = pixels.row(y);
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  return std::move(destination.bytes);
}

}  // namespace learner::data::codec
