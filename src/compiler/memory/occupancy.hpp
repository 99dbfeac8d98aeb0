#pragma once

#include <cstddef>
#include <vector>

namespace learner::compiler {

// Which bytes of an arena are taken during which steps. It is a segment tree over the steps whose
// nodes merge ranges that touch, so that a query does not visit every buffer.
class Occupancy {
 public:
  // Both steps are included.
  struct Lifetime {
    std::size_t first, last;
  };

  explicit Occupancy(std::size_t steps);

  // The start of the smallest gap that holds `bytes` for the whole lifetime; the lowest such gap
  // wins a tie. If there is none, it returns the end of the bytes that are in use during the
  // lifetime.
  std::size_t best_fit(Lifetime lifetime, std::size_t bytes) const;
  void take(Lifetime lifetime, std::size_t offset, std::size_t bytes);

 private:
  struct Range {
    std::size_t begin, end;
  };
  using Ranges = std::vector<Range>;  // Sorted, with a gap after each.
  struct Node {
    Ranges throughout;  // For lifetimes that cover this node's steps, but not its parent's.
    Ranges sometime;    // For lifetimes that cover this node or one below it.
  };

  static void add(Ranges& ranges, Range range);
  // Calls `visit(node, is_covered)` for the nodes that make up the lifetime and those above them.
  template <class Visit>
  void descend(std::size_t node, Lifetime steps, Lifetime lifetime, const Visit& visit) const;

  Lifetime all_steps_;
  std::vector<Node> nodes_;  // The root is 1, and the halves of n are 2n and 2n + 1.
};

}  // namespace learner::compiler
