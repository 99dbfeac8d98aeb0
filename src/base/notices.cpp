#include "base/notices.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace learner {

bool is_supervised() { return std::getenv(kNoticeVariable) != nullptr; }

void send_notice(Notice notice, std::string_view text) {
  const char* mark = std::getenv(kNoticeVariable);
  if (mark == nullptr) return;
  std::fputs(fmt::format("{}{}{}\n", mark, static_cast<int>(notice), text).c_str(), stderr);
}

std::optional<HeardNotice> extract_notice(std::string& log, const std::string& mark) {
  const std::size_t start = log.find(mark);
  if (start == std::string::npos) return std::nullopt;
  const std::size_t digit = start + mark.size();
  const std::size_t end = log.find('\n', digit + 1);
  if (end == std::string::npos) return std::nullopt;
  HeardNotice heard{static_cast<Notice>(log[digit] - '0'), log.substr(digit + 1, end - digit - 1)};
  log.erase(start, end + 1 - start);
  return heard;
}

}  // namespace learner
