#include "simulator/rules.hpp"

#include <sysexits.h>
#include <unistd.h>

#include <cstdlib>

#include "base/text.hpp"

namespace learner::simulator {

void end_with(std::string_view call, const std::string& reason) {
  std::fflush(stdout);
  fmt::print(stderr, "simulated GPU: {}: {}\n", call, reason);
  _exit(EX_SOFTWARE);
}

std::string setting(const char* name, const std::string& usual) {
  const char* value = std::getenv(fmt::format("LEARNER_SIMULATED_{}", name).c_str());
  return value != nullptr && *value != '\0' ? value : usual;
}

int setting(const char* name, int usual) {
  const std::string text = setting(name, std::to_string(usual));
  const Index number = parse_integer(text).value_or(-1);
  require(number >= 0 && number <= INT32_MAX, fmt::format("LEARNER_SIMULATED_{}", name),
          "\"{}\" is not a whole number", text);
  return static_cast<int>(number);
}

}  // namespace learner::simulator
