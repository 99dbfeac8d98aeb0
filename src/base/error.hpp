#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "learner/error.hpp"

namespace learner {
inline namespace base {

// The programs print an Error once, and exit with status 1.

// A wrong command line. The exit status is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A failure of the hardware rather than of the user's files, so a retry may succeed.
class MachineError : public Error {
 public:
  using Error::Error;
};

// A record that must not be skipped as damaged: its values are wrong, or its file has changed.
class DataError : public Error {
 public:
  using Error::Error;
};

// A blob has more values than the limit. A micro-batch may still be small enough.
class BlobTooLarge : public Error {
 public:
  using Error::Error;
};

template <class Kind = Error, class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) {
  throw Kind(fmt::format(format, std::forward<Values>(values)...));
}

inline void print_error(const std::string& message) {
  std::fputs(("error: " + message + "\n").c_str(), stderr);
}

// Runs `action`, and puts `context` before the message of any Error that leaves it.
template <class Action>
decltype(auto) with_context(const std::string& context, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const MachineError& error) {
    fail<MachineError>("{}: {}", context, error.what());
  } catch (const DataError& error) {
    fail<DataError>("{}: {}", context, error.what());
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

}  // namespace base
}  // namespace learner
