#include "data/image/effects.hpp"

#include <vector>

#include "data/image/opencv.hpp"

namespace learner::data {
namespace {

cv::Mat grey_of(const cv::Mat& image, bool is_rgb) {
  if (image.channels() == 1) return image;
  cv::Mat grey;
  cv::cvtColor(image, grey, is_rgb ? cv::COLOR_RGB2GRAY : cv::COLOR_BGR2GRAY);
  return grey;
}

void move_away(cv::Mat& image, const cv::Mat& from, float factor) {
  cv::addWeighted(image, factor, from, 1 - factor, 0, image);
}

template <class Change>
void change_values(const Pixels& pixels, const Change& change) {
  cv::Mat1b table(1, 256);
  for (int value = 0; value < table.cols; ++value) table(value) = static_cast<uchar>(change(value));
  cv::Mat image = matrix(pixels);
  cv::LUT(image, table, image);
}

template <class Change>
void change_channels(const Pixels& pixels, const Change& change) {
  cv::Mat image = matrix(pixels);
  std::vector<cv::Mat> channels;
  cv::split(image, channels);
  for (cv::Mat& channel : channels) change(channel);
  cv::merge(channels, image);
}

}  // namespace

void scale_brightness(const Pixels& pixels, float factor) {
  cv::Mat image = matrix(pixels);
  image.convertTo(image, -1, factor);
}

void scale_saturation(const Pixels& pixels, float factor, bool is_rgb) {
  if (pixels.channels == 1) return;
  cv::Mat image = matrix(pixels);
  cv::Mat grey;
  cv::cvtColor(grey_of(image, is_rgb), grey, cv::COLOR_GRAY2BGR);
  move_away(image, grey, factor);
}

void scale_contrast(const Pixels& pixels, float factor, bool is_rgb) {
  cv::Mat image = matrix(pixels);
  image.convertTo(image, -1, factor, (1 - factor) * cv::mean(grey_of(image, is_rgb))[0]);
}

void scale_sharpness(const Pixels& pixels, float factor) {
  cv::Mat image = matrix(pixels);
  cv::Mat blurred;
  cv::filter2D(image, blurred, -1, cv::Matx33f(1, 1, 1, 1, 5, 1, 1, 1, 1) * (1.0F / 13));
  move_away(image, blurred, factor);
}

void posterise(const Pixels& pixels, int bits) {
  change_values(pixels, [=](int value) { return value >> (8 - bits) << (8 - bits); });
}

void solarise(const Pixels& pixels, float threshold) {
  change_values(pixels, [=](int value) {
    return static_cast<float>(value) < threshold ? value : 255 - value;
  });
}

void stretch_contrast(const Pixels& pixels) {
  change_channels(pixels, [](cv::Mat& channel) {
    double least = 0;
    double most = 0;
    cv::minMaxLoc(channel, &least, &most);
    if (most > least)
      channel.convertTo(channel, -1, 255 / (most - least), -255 * least / (most - least));
  });
}

void equalise(const Pixels& pixels) {
  change_channels(pixels, [](cv::Mat& channel) { cv::equalizeHist(channel, channel); });
}

void blend(const Pixels& pixels, const Pixels& other, float share) {
  cv::Mat image = matrix(pixels);
  move_away(image, matrix(other), 1 - share);
}

}  // namespace learner::data
