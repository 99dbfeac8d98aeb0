#pragma once

// What each image library gives to picture.cpp. Sizes and parts are as stored, before any turning.

#include <string_view>

#include "image/image.hpp"

namespace learner::codec {

struct Header {
  Size size;
  bool is_grey;
  int orientation = 1;  // EXIF's tag.
};

// A codec may ignore any of these wishes.
struct Wishes {
  Rect needed;
  int reduction;
  bool grey;
  bool refuses_flaws;
};

struct Codec {
  Header (*read_header)(std::string_view file);
  // Gives grey or colour.
  Image (*decode)(std::string_view file, const Wishes& wishes);
};

extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kWebp;
// For any file that has a magick_format.
extern const Codec kMagick;

// GraphicsMagick's name for the file's format, if it is one that we let it read; or else empty.
std::string_view magick_format(std::string_view file);

std::string encode_jpeg(const Pixels& pixels);
std::string encode_png(const Pixels& pixels);

// The orientation tag in a block of EXIF data, with or without its prefix; 1 if there is none.
int exif_orientation(std::string_view exif);

}  // namespace learner::codec
