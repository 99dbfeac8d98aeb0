#pragma once

#include <mutex>
#include <opencv2/imgproc.hpp>

#include "data/image/image.hpp"

namespace learner::data {

// The same memory, as OpenCV sees it.
inline cv::Mat matrix(const Pixels& pixels) {
  // Our callers are already one of many threads.
  static std::once_flag once;
  std::call_once(once, cv::setNumThreads, 0);
  return {static_cast<int>(pixels.size.height), static_cast<int>(pixels.size.width),
          CV_MAKETYPE(pixels.is_float ? CV_32F : CV_8U, static_cast<int>(pixels.channels)),
          pixels.data, static_cast<std::size_t>(pixels.row_bytes)};
}

}  // namespace learner::data
