#pragma once

// How the simulated GPU fails, and what the environment tells it.

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace learner::simulator {

// Ends the process with status 70, since a returned error could be ignored or worked around.
[[noreturn]] void end_with(std::string_view call, const std::string& reason);

template <class... Values>
[[noreturn]] void refuse(std::string_view call, fmt::format_string<Values...> reason,
                         Values&&... values) {
  end_with(call, fmt::format(reason, std::forward<Values>(values)...));
}

template <class... Values>
void require(bool holds, std::string_view call, fmt::format_string<Values...> reason,
             Values&&... values) {
  if (!holds) refuse(call, reason, std::forward<Values>(values)...);
}

// $LEARNER_SIMULATED_<name>.
std::string setting(const char* name, const std::string& usual = "");
int setting(const char* name, int usual);

// Whether $LEARNER_SIMULATED_FAULT asks for this defect of a library or of the hardware.
inline bool has_fault(std::string_view name) { return setting("FAULT") == name; }

}  // namespace learner::simulator
