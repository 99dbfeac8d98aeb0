#include "distributed/comm/placement.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"

namespace learner::distributed {

std::vector<std::string> placement_table(const std::vector<RankPlacement>& placements) {
  const RankPlacement heading{"host", "cores", "device"};
  std::size_t host_width = heading.host.size();
  std::size_t cores_width = heading.processors.size();
  for (const RankPlacement& placement : placements) {
    host_width = std::max(host_width, placement.host.size());
    cores_width = std::max(cores_width, placement.processors.size());
  }
  const auto line = [&](const std::string& rank, const RankPlacement& placement) {
    return fmt::format("{:>5}  {:<{}}  {:<{}}  {}", rank, placement.host, host_width,
                       placement.processors, cores_width, placement.device);
  };
  std::vector<std::string> lines{line("rank", heading)};
  for (std::size_t rank = 0; rank < placements.size(); ++rank) {
    lines.push_back(line(std::to_string(rank), placements[rank]));
  }
  return lines;
}

std::vector<std::string> idle_gpus(const std::vector<RankPlacement>& placements) {
  std::set<std::string> accounted;
  for (const RankPlacement& placement : placements) accounted.insert(placement.gpu);
  std::map<std::string, std::vector<int>> idle;
  for (const RankPlacement& placement : placements) {
    for (int ordinal = 0; ordinal < std::ssize(placement.visible_gpus); ++ordinal) {
      if (accounted.insert(placement.visible_gpus[ordinal]).second)
        idle[placement.host].push_back(ordinal);
    }
  }
  std::vector<std::string> sentences;
  sentences.reserve(idle.size());
  for (const auto& [host, ordinals] : idle) {
    sentences.push_back(fmt::format(
        "Host {} leaves {} idle ({}); each needs a rank, which `learner launch` gives it", host,
        counted(std::ssize(ordinals), "visible GPU"), format_ranges(ordinals)));
  }
  return sentences;
}

std::vector<std::string> shared_gpus(const std::vector<RankPlacement>& placements) {
  std::map<std::string, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(placements); ++rank) {
    if (!placements[rank].gpu.empty()) users[placements[rank].gpu].push_back(rank);
  }
  std::vector<std::string> sentences;
  for (const auto& [gpu, ranks] : users) {
    if (ranks.size() < 2) continue;
    sentences.push_back(fmt::format("ranks {} share one GPU of host {}", fmt::join(ranks, " and "),
                                    placements[ranks.front()].host));
  }
  return sentences;
}

}  // namespace learner::distributed
