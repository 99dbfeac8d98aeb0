#include "distributed/comm/ddl.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner::distributed {
namespace {

void read_mode(const std::string& value, DdlOptions& options) {
  constexpr std::string_view kFlat = "np";
  constexpr std::string_view kHierarchical = "brmc";
  const std::size_t colon = value.find(':');
  const std::string letter = to_lower(value.substr(0, colon));
  options.is_hierarchical = kHierarchical.find(letter) != std::string::npos;
  if (letter.size() != 1 || (!options.is_hierarchical && kFlat.find(letter) == std::string::npos)) {
    fail<UsageError>(
        "--ddl: -mode is \"{}\"; give n, p, b, r, m or c, a colon and the topology, as in n:4x1x1",
        value);
  }
  if (colon < value.size() - 1) options.grid = compiler::parse_grid(value.substr(colon + 1));
}

int count_in(const std::string& name, const std::string& value, int most = INT32_MAX) {
  const Index count = parse_integer(value).value_or(-1);
  if (count < 0 || count > most) {
    fail<UsageError>("--ddl: -{} is \"{}\"; give a whole number from 0 to {}", name, value, most);
  }
  return static_cast<int>(count);
}

}  // namespace

DdlOptions parse_ddl(const std::string& text) {
  const std::vector<std::string> known{"mode", "dev_sync", "dump_iter", "rebind_iter", "dbg_level"};
  std::string spaced = text;
  std::ranges::replace(spaced, '=', ' ');
  std::istringstream words(spaced);
  DdlOptions options;
  std::set<std::string> seen;
  for (std::string word, value; words >> word;) {
    const std::string name = word.substr(std::min(word.find_first_not_of('-'), word.size()));
    if (std::ranges::count(known, name) == 0) {
      const std::string hint = did_you_mean(name, known);
      fail<UsageError>("--ddl has no option \"{}\"{}", word,
                       hint.empty() ? fmt::format("; it has -{}", fmt::join(known, ", -")) : hint);
    }
    if (!(words >> value)) {
      fail<UsageError>(
          "--ddl: -{} needs a value; quote all the options as one word, as in --ddl \"-mode "
          "n:4x1x1\"",
          name);
    }
    if (!seen.insert(name).second) fail<UsageError>("--ddl has -{} twice", name);
    if (name == "mode") read_mode(value, options);
    if (name == "dev_sync") count_in(name, value, 2);  // A plan's events already order everything.
    if (name == "dump_iter") options.dump_interval = count_in(name, value);
    if (name == "rebind_iter") options.asks_to_rebind = count_in(name, value) > 0;
    if (name == "dbg_level") options.verbosity = count_in(name, value);
  }
  return options;
}

}  // namespace learner::distributed
