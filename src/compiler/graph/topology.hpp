#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace learner::compiler {

// Ranks per host, hosts per rack, racks, and aisles: one size for each dimension.
struct Grid {
  static constexpr std::size_t kMostDimensions = 4;
  static constexpr int kMostRanks = 65536;

  int ranks() const;
  int hosts() const { return ranks() / sizes.front(); }

  std::vector<int> sizes;
};

// Reads "4x16x4". Throws UsageError.
Grid parse_grid(const std::string& text);
std::string grid_name(const Grid& grid);

// Which ranks share a host, and which hosts a rack. Dimension 0 joins the ranks of a host, 1 the
// hosts of a rack, and so on. Hosts are numbered in the order of their lowest ranks, and may have
// different numbers of ranks.
class Topology {
 public:
  // One rack. Ranks with the same key share a host.
  explicit Topology(const std::vector<std::string>& host_keys = {""});
  // Each host has consecutive ranks.
  explicit Topology(const Grid& grid);

  // Whether the grid has the same number of hosts, and of ranks on each.
  bool fits(const Grid& grid) const;
  // The same hosts, assigned in order to the racks and aisles of a grid that fits.
  Topology in_racks(const Grid& grid) const;

  int ranks() const { return static_cast<int>(host_of_.size()); }
  int hosts() const { return static_cast<int>(ranks_on_.size()); }
  int dimensions() const { return 1 + static_cast<int>(host_grid_.size()); }
  int host_of(int rank) const { return host_of_[rank]; }
  const std::vector<int>& ranks_on(int host) const { return ranks_on_[host]; }

  // For a dimension from 1 up: its size, a host's position along it, and the host that differs from
  // `host` only by being at another position.
  int extent(int dimension) const { return host_grid_[dimension - 1]; }
  int position(int host, int dimension) const;
  int host_at(int host, int dimension, int new_position) const;

  // The outermost dimension that a message between two ranks crosses.
  int dimension_between(int rank, int other) const;

  // "4x2x1", or "3+1" for hosts of different sizes.
  std::string name() const;

 private:
  int stride(int dimension) const;

  std::vector<int> host_of_;
  std::vector<std::vector<int>> ranks_on_;
  std::vector<int> host_grid_;
};

// One rank's part in a round of messages. A plan fixes it, and MPI or NCCL carries it out. The
// messages between two ranks are matched in order.
struct Routes {
  struct Message {
    int peer;
    std::size_t offset, bytes;
  };

  std::vector<Message> sends, receives;
};

enum class FactorUse {
  priced,  // Where the traffic saved is worth the extra arithmetic.
  always,  // Wherever it saves traffic.
  never,
};

// How the ranks combine their work. All of them make the same choices.
struct ExchangeOptions {
  // Uses the hierarchical all-reduce even if the target has its own collectives.
  bool is_hierarchical = false;
  bool compresses = false;  // Gradients and the matrices of factor exchange cross hosts in bf16.
  bool shares_statistics = false;
  FactorUse factors = FactorUse::priced;
  bool divides_batch = false;  // If set, a sum over the samples covers all ranks.
};

// One rank's view of how a training step is spread over the job.
struct DataParallelConfig {
  int ranks() const { return topology.ranks(); }
  bool rounds_between_hosts() const { return options.compresses && topology.hosts() > 1; }

  Topology topology = Topology();
  int rank = 0;
  ExchangeOptions options = {};
};

}  // namespace learner::compiler
