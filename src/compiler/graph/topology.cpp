#include "compiler/graph/topology.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner::compiler {
namespace {

std::vector<std::string> keys_in_blocks(const Grid& grid) {
  std::vector<std::string> keys(grid.ranks());
  for (int rank = 0; rank < grid.ranks(); ++rank) keys[rank] = std::to_string(rank / grid.sizes[0]);
  return keys;
}

}  // namespace

int Grid::ranks() const {
  return std::accumulate(sizes.begin(), sizes.end(), 1, std::multiplies());
}

Grid parse_grid(const std::string& text) {
  const std::string lower = to_lower(text);
  const std::vector<std::string> words = split(lower, 'x');
  const auto size_of = [](const std::string& word) { return parse_integer(word).value_or(0); };
  if (std::ssize(words) != std::ranges::count(lower, 'x') + 1 ||
      words.size() > Grid::kMostDimensions ||
      std::ranges::any_of(words, [&](const std::string& word) { return size_of(word) < 1; })) {
    fail<UsageError>(
        "\"{}\" is not a topology; give ranks per host x hosts per rack x racks, such as 4x2x1",
        text);
  }
  Grid grid;
  for (const std::string& word : words) {
    if (size_of(word) > Grid::kMostRanks / grid.ranks()) {
      fail<UsageError>("the topology {} exceeds the limit of {} ranks", text, Grid::kMostRanks);
    }
    grid.sizes.push_back(static_cast<int>(size_of(word)));
  }
  return grid;
}

std::string grid_name(const Grid& grid) { return fmt::format("{}", fmt::join(grid.sizes, "x")); }

Topology::Topology(const std::vector<std::string>& host_keys) {
  std::map<std::string, int> numbers;
  for (const std::string& key : host_keys) {
    const auto [entry, is_new] = numbers.try_emplace(key, hosts());
    if (is_new) ranks_on_.emplace_back();
    ranks_on_[entry->second].push_back(ranks());
    host_of_.push_back(entry->second);
  }
  host_grid_ = {hosts(), 1};
}

Topology::Topology(const Grid& grid) : Topology(Topology(keys_in_blocks(grid)).in_racks(grid)) {}

bool Topology::fits(const Grid& grid) const {
  return grid.hosts() == hosts() && std::ranges::all_of(ranks_on_, [&](const auto& on_host) {
           return std::ssize(on_host) == grid.sizes.front();
         });
}

Topology Topology::in_racks(const Grid& grid) const {
  Topology arranged = *this;
  arranged.host_grid_.assign(grid.sizes.begin() + 1, grid.sizes.end());
  return arranged;
}

int Topology::stride(int dimension) const {
  return std::accumulate(host_grid_.begin(), host_grid_.begin() + dimension - 1, 1,
                         std::multiplies());
}

int Topology::position(int host, int dimension) const {
  return host / stride(dimension) % extent(dimension);
}

int Topology::host_at(int host, int dimension, int new_position) const {
  return host + (new_position - position(host, dimension)) * stride(dimension);
}

int Topology::dimension_between(int rank, int other) const {
  int dimension = dimensions() - 1;
  while (dimension > 0 &&
         position(host_of(rank), dimension) == position(host_of(other), dimension)) {
    --dimension;
  }
  return dimension;
}

std::string Topology::name() const {
  std::vector<int> sizes(hosts());
  for (int host = 0; host < hosts(); ++host) sizes[host] = static_cast<int>(ranks_on(host).size());
  Grid grid{{sizes.front()}};
  grid.sizes.insert(grid.sizes.end(), host_grid_.begin(), host_grid_.end());
  return fits(grid) ? grid_name(grid) : fmt::format("{}", fmt::join(sizes, "+"));
}

}  // namespace learner::compiler
