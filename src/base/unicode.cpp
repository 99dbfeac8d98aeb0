#include "base/unicode.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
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

}  // namespace learner
