#pragma once

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner::models {

// Never copy or print a value from a file: both recurse, and it may be nested deeply.
using Json = nlohmann::json;

// Runs `action`, and puts `context` before any complaint, also one about a missing or wrong field.
template <class Action>
auto reading_json(const std::string& context, const Action& action) {
  return with_context(context, [&] {
    try {
      return action();
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      fail("{}", printable(message.substr(message.find(' ') + 1, 200)));
    }
  });
}

}  // namespace learner::models
