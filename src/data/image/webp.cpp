#include <webp/decode.h>
#include <webp/demux.h>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "data/image/codec.hpp"

namespace learner::data::codec {
namespace {

[[noreturn]] void complain() {
  fail("its WebP data cannot be decoded: it is truncated or damaged");
}

// For an animation, it decodes the first frame.
class WebpDecoder : Immovable {
 public:
  explicit WebpDecoder(std::string_view file)
      : file_{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()},
        chunks_(WebPDemux(&file_)) {
    if (!chunks_ || WebPDemuxGetFrame(chunks_.get(), 1, &frame_) == 0) complain();
  }
  ~WebpDecoder() { WebPDemuxReleaseIterator(&frame_); }

  Header header() const {
    Header header{{frame_.height, frame_.width}, false, 1, frame_.has_alpha != 0};
    if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks_.get(), "EXIF", 1, &exif) != 0) {
      header.orientation =
          exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
      WebPDemuxReleaseChunkIterator(&exif);
    }
    return header;
  }

  Image decode(bool has_alpha) const {
    Image image({has_alpha ? 4 : 3, {frame_.height, frame_.width}});
    const auto decode_into = has_alpha ? WebPDecodeBGRAInto : WebPDecodeBGRInto;
    if (decode_into(frame_.fragment.bytes, frame_.fragment.size, image.data,
                    image.size.height * image.row_bytes,
                    static_cast<int>(image.row_bytes)) == nullptr) {
      complain();
    }
    return image;
  }

 private:
  const WebPData file_;
  const Owned<WebPDemuxer*, WebPDemuxDelete> chunks_;
  WebPIterator frame_{};
};

}  // namespace

const Codec kWebp{[](std::string_view file) { return WebpDecoder(file).header(); },
                  [](std::string_view file, const DecodeOptions& options) {
                    return WebpDecoder(file).decode(options.alpha);
                  }};

}  // namespace learner::data::codec
