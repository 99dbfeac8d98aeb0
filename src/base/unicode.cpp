#include "base/unicode.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/owned.hpp"

namespace learner {
namespace {

std::optional<std::string> normal_form(std::string_view text, utf8proc_option_t form) {
  utf8proc_uint8_t* result = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE));
  const Owned<utf8proc_uint8_t*, std::free> owner(result);
  if (size < 0) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(result), size);
}

std::string respelt(std::string_view text, utf8proc_option_t form) {
  std::string same(text);
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return same;
  if (auto normal = normal_form(text, form)) return *normal;
  return normal_form(to_utf8(same, "CP1252").value_or(same), form).value_or(same);
}

Character::Kind kind_of(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO)
    return Character::Kind::word;
  // Joiners are part of the spelling in several scripts.
  if (code == 0x200c || code == 0x200d) return Character::Kind::word;
  const bool is_space = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_CF;
  return is_space ? Character::Kind::space : Character::Kind::sign;
}

}  // namespace

std::optional<std::string> to_utf8(std::string bytes, const char* encoding) {
  iconv_t handle = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(handle) == -1) return std::nullopt;
  const Owned<iconv_t, iconv_close> converter(handle);
  std::string text(bytes.size() * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  if (iconv(handle, &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1)) {
    return std::nullopt;
  }
  text.resize(text.size() - out_left);
  return text;
}

std::string composed(std::string_view text) { return respelt(text, UTF8PROC_COMPOSE); }

std::string decomposed(std::string_view text) { return respelt(text, UTF8PROC_DECOMPOSE); }

std::string Character::lower_case() const {
  if (code < 0) return std::string(text);
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(),
          bytes.begin() + utf8proc_encode_char(utf8proc_tolower(code), bytes.data())};
}

Character take_character(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code);
  const Character taken = size < 0 ? Character{Character::Kind::sign, text.substr(0, 1), -1}
                                   : Character{kind_of(code), text.substr(0, size), code};
  text.remove_prefix(taken.text.size());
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
