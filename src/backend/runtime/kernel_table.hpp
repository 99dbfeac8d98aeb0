#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <typeindex>
#include <vector>

#include "compiler/graph/op.hpp"

namespace learner::backend {

// A device's compiled functors, by the type of their op.
template <class Run>
class KernelTable {
 public:
  void add(const std::type_info& op, Run run) { runs_[op] = run; }

  Run find(const compiler::Op& op) const {
    const auto found = runs_.find(typeid(op));
    if (found == runs_.end())
      throw std::logic_error(op.traits().name + " is in no header's list of kernels");
    return found->second;
  }

  std::vector<std::type_index> op_types() const {
    std::vector<std::type_index> types;
    types.reserve(runs_.size());
    for (const auto& entry : runs_) types.push_back(entry.first);
    return types;
  }

 private:
  std::map<std::type_index, Run> runs_;
};

}  // namespace learner::backend
