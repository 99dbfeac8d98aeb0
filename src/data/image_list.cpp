#include "data/image_list.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner {

std::vector<ListedImage> read_image_list(const Path& file) {
  std::istringstream lines(read_text_file(file));
  std::vector<ListedImage> images;
  int line_number = 0;
  for (std::string text; std::getline(lines, text);) {
    ++line_number;
    const std::string_view line = trim(text);
    if (line.empty()) continue;
    const std::size_t gap = line.find_last_of(" \t");
    const auto label =
        gap == std::string_view::npos ? std::nullopt : parse_integer(line.substr(gap + 1));
    if (!label || *label < INT32_MIN || *label > INT32_MAX) {
      fail("{}:{}: expected a path, a space and a whole number, not \"{}\"", file.string(),
           line_number, line.substr(0, 200));
    }
    images.push_back({std::string(trim(line.substr(0, gap))), static_cast<int>(*label)});
  }
  if (images.empty()) fail("{} lists no images", file.string());
  return images;
}

}  // namespace learner
