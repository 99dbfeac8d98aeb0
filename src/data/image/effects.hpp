#pragma once

// The changes of colour and sharpness that TrivialAugment and RandAugment pick from. They work in
// place, on grey or colour pixels of 8 bits.

#include "data/image/image.hpp"

namespace learner::data {

// A factor of 1 changes nothing, and one of 0 gives black, grey, one shade, or a blurred image.
void scale_brightness(const Pixels& pixels, float factor);
void scale_saturation(const Pixels& pixels, float factor, bool is_rgb);
void scale_contrast(const Pixels& pixels, float factor, bool is_rgb);
void scale_sharpness(const Pixels& pixels, float factor);

// Keeps only the upper bits of each value.
void posterise(const Pixels& pixels, int bits);
// Inverts the values from the threshold up.
void solarise(const Pixels& pixels, float threshold);
// These two work on each channel by itself.
void stretch_contrast(const Pixels& pixels);
void equalise(const Pixels& pixels);

// Mixes that share of another image of the same format into the pixels.
void blend(const Pixels& pixels, const Pixels& other, float share);

}  // namespace learner::data
