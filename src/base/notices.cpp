#include "base/notices.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

namespace learner {

void send_notice(Notice notice) {
  const char* mark = std::getenv(kNoticeVariable);
  if (mark == nullptr) return;
  std::fputs(fmt::format("{}{}\n", mark, static_cast<int>(notice)).c_str(), stderr);
}

std::optional<Notice> extract_notice(std::string& text, const std::string& mark) {
  const std::size_t start = text.find(mark);
  const std::size_t length = mark.size() + 2;
  if (start == std::string::npos || start + length > text.size()) return std::nullopt;
  const auto notice = static_cast<Notice>(text[start + mark.size()] - '0');
  text.erase(start, length);
  return notice;
}

}  // namespace learner
