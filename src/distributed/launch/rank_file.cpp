#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"
#include "compiler/graph/topology.hpp"
#include "distributed/launch/layout.hpp"

namespace learner::distributed::launch {
namespace {

// "3", "0-3", or "*" for all that there are.
struct Numbers {
  explicit Numbers(std::string_view text) : is_all(text == "*") {
    if (is_all) return;
    const std::size_t dash = text.find('-');
    first = parse_integer(text.substr(0, dash)).value_or(-1);
    last = dash == std::string::npos ? first : parse_integer(text.substr(dash + 1)).value_or(-1);
  }
  bool is_valid() const { return first >= 0 && first <= last; }
  std::string text() const {
    if (is_all) return "*";
    return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
  }

  bool is_all;
  Index first = 0, last = 0;
};

struct SlotPart {
  std::optional<Numbers> sockets;
  Numbers cores;
};

// After a comma, cores still belong to the socket before it. "S0,1" is all of those sockets.
std::vector<SlotPart> parse_slot(const std::string& slot) {
  std::vector<SlotPart> parts;
  for (const std::string& group : split(to_lower(slot), ';')) {
    std::optional<Numbers> sockets;
    for (std::string term : split(group, ',')) {
      const bool names_sockets = (group.starts_with('s') && group.find(':') == std::string::npos) ||
                                 (term == "*" && !sockets);
      if (names_sockets && term.find(':') == std::string::npos) term += ":*";
      std::erase_if(term, [](char c) { return c == 's' || c == 'c'; });  // "S0:C1"
      const std::size_t colon = term.find(':');
      if (colon != std::string::npos) sockets = Numbers(term.substr(0, colon));
      parts.push_back(
          {sockets, Numbers(colon == std::string::npos ? term : term.substr(colon + 1))});
    }
  }
  const auto is_valid = [](const SlotPart& part) {
    return part.cores.is_valid() && (!part.sockets || part.sockets->is_valid());
  };
  if (parts.empty() || !std::ranges::all_of(parts, is_valid)) {
    fail("\"{}\" is not a slot; give SOCKET:CORES such as 0:0-3, cores such as 0-3, or S* for all",
         slot);
  }
  return parts;
}

// Open MPI takes the 1 of "0:0,1" for a socket, "*" for core 0, and "*:*" for socket 0.
std::string plain_spelling(const std::string& slot) {
  std::vector<std::string> terms;
  for (const auto& [sockets, cores] : parse_slot(slot)) {
    if (!sockets) {
      terms.push_back(cores.text());
    } else {
      terms.push_back(cores.is_all ? "S" + sockets->text() : sockets->text() + ":" + cores.text());
    }
  }
  return fmt::format("{}", fmt::join(terms, ";"));
}

// Numbered through the machine.
std::vector<CoreRange> cores_of(const SlotPart& part, const Machine& machine,
                                const std::string& host) {
  const auto within = [&](CoreRange whole, const std::string& name) {
    if (part.cores.is_all) return whole;
    if (part.cores.last >= whole.count)
      fail("there is no core {}: {} has {}", part.cores.last, name, counted(whole.count, "core"));
    return CoreRange{static_cast<int>(whole.first + part.cores.first),
                     static_cast<int>(part.cores.last - part.cores.first + 1)};
  };
  if (!part.sockets) return {within(machine.all_cores(), host)};
  const Index sockets = std::ssize(machine.sockets);
  if (part.sockets->last >= sockets) {
    fail("there is no socket {}: {} has {}", part.sockets->last, host, counted(sockets, "socket"));
  }
  std::vector<CoreRange> ranges;
  const Index last = part.sockets->is_all ? sockets - 1 : part.sockets->last;
  for (Index socket = part.sockets->first; socket <= last; ++socket) {
    const int first = std::accumulate(machine.sockets.begin(), machine.sockets.begin() + socket, 0);
    ranges.push_back(
        within({first, machine.sockets[socket]}, fmt::format("socket {} of {}", socket, host)));
  }
  return ranges;
}

}  // namespace

RankFile place_ranks(const std::vector<Host>& hosts,
                     const std::vector<std::vector<std::string>>& slots) {
  std::map<std::pair<std::size_t, std::size_t>, Placement> in_turn;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    for (std::size_t turn = 0; turn < slots[host].size(); ++turn) {
      in_turn[{turn, host}] = {hosts[host].name, slots[host][turn]};
    }
  }
  RankFile ranks;
  for (const auto& entry : in_turn) ranks.push_back(entry.second);
  return ranks;
}

RankFile read_rank_file(const Path& file) {
  std::map<Index, Placement> by_rank;
  read_lines(file, [&](const std::vector<std::string>& words, const std::string& where) {
    if (words.size() < 7 || to_lower(words[0]) != "rank" || words[2] != "=" || words[5] != "=" ||
        (to_lower(words[4]) != "slot" && to_lower(words[4]) != "slots")) {
      fail("a line must have the form `rank 0=HOST slot=0:0-3`");
    }
    const Index rank = parse_integer(words[1]).value_or(-1);
    if (rank < 0 || rank >= compiler::Grid::kMostRanks) {
      fail("\"{}\" is not a rank from 0 to {}", words[1], compiler::Grid::kMostRanks - 1);
    }
    check_host_name(words[3]);
    std::string slot = words[6];
    for (std::size_t i = 7; i < words.size(); ++i) {
      slot += (slot.ends_with(',') || slot.ends_with(';') ? "" : " ") + words[i];
    }
    const auto [entry, is_new] =
        by_rank.try_emplace(rank, Placement{words[3], plain_spelling(slot), where});
    if (!is_new) fail("rank {} already has a line, {}", rank, entry->second.where);
  });
  if (by_rank.empty()) fail("{} has no ranks", file.string());
  RankFile ranks;
  for (const auto& [rank, placement] : by_rank) {
    if (rank != std::ssize(ranks)) {
      fail("{}: there is a rank {}, but no rank {}", placement.where, rank, ranks.size());
    }
    ranks.push_back(placement);
  }
  return ranks;
}

std::string to_text(const RankFile& ranks) {
  std::string text;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    text += fmt::format("rank {}={} slot={}\n", rank, ranks[rank].host, ranks[rank].slot);
  }
  return text;
}

std::vector<Host> hosts_of(const RankFile& ranks) {
  std::vector<Host> listed;
  listed.reserve(ranks.size());
  for (const Placement& placement : ranks) listed.push_back({placement.host, 1, placement.where});
  return merge_repeats(listed);
}

std::string slot_on(const Placement& placement, const Machine& machine) {
  return with_context(placement.where, [&] {
    std::vector<std::string> terms;
    for (const SlotPart& part : parse_slot(placement.slot)) {
      const std::vector<CoreRange> ranges = cores_of(part, machine, placement.host);
      if (part.cores.is_all) {
        terms.push_back("S" + part.sockets->text());
        continue;
      }
      for (const CoreRange cores : ranges) terms.push_back(slot_of(machine, cores));
    }
    return fmt::format("{}", fmt::join(terms, ";"));
  });
}

}  // namespace learner::distributed::launch
