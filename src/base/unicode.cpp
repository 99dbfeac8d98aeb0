#include "base/unicode.hpp"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>

#include "base/text.hpp"

namespace learner {
namespace {

std::string respelt(std::string_view text, const icu::Normalizer2* (*form)(UErrorCode&)) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  return form(status)->normalize(icu::UnicodeString::fromUTF8(text), status).toUTF8String(result);
}

Character::Kind kind_of(UChar32 code) {
  const std::uint32_t category = U_GET_GC_MASK(code);
  // Joiners are part of the spelling in several scripts.
  const bool is_joiner = code == 0x200c || code == 0x200d;
  if (is_joiner || (category & (U_GC_L_MASK | U_GC_M_MASK | U_GC_N_MASK)) != 0)
    return Character::Kind::word;
  const bool is_space = (category & (U_GC_Z_MASK | U_GC_CC_MASK | U_GC_CF_MASK)) != 0;
  return is_space ? Character::Kind::space : Character::Kind::sign;
}

}  // namespace

std::string composed(std::string_view text) {
  return respelt(text, icu::Normalizer2::getNFCInstance);
}

std::string decomposed(std::string_view text) {
  return respelt(text, icu::Normalizer2::getNFDInstance);
}

std::string folded(std::string_view text) {
  return respelt(to_lower(text), icu::Normalizer2::getNFKCCasefoldInstance);
}

std::string Character::lower_case() const {
  if (code < 0 || u_tolower(code) == code) return std::string(text);
  std::string lower;
  return icu::UnicodeString(u_tolower(code)).toUTF8String(lower);
}

Character take_character(std::string_view& text) {
  UChar32 code = 0;
  std::ptrdiff_t size = 0;
  U8_NEXT(text, size, std::ssize(text), code);  // NOLINT(bugprone-inc-dec-in-conditions)
  const Character taken{code < 0 ? Character::Kind::sign : kind_of(code), text.substr(0, size),
                        code};
  text.remove_prefix(size);
  return taken;
}

std::string without_spaces_around(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return std::string(text);
  std::string kept;
  std::size_t end = 0;
  while (!text.empty()) {
    const Character next = take_character(text);
    const bool is_space = next.kind == Character::Kind::space;
    if (!is_space || !kept.empty()) kept += next.text;
    if (!is_space) end = kept.size();
  }
  return kept.substr(0, end);
}

}  // namespace learner
