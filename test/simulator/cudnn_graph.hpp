#pragma once

// Computes what the descriptors of a cuDNN operation graph say.

#include <cudnn.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "simulator/gpu.hpp"
#include "simulator/rules.hpp"

namespace learner::simulator {

// What a program has told the real library of one descriptor.
struct Described {
  using Name = cudnnBackendAttributeName_t;

  template <class T>
  std::vector<T> list(Name name) const {
    const auto found = values.find(name);
    if (found == values.end()) return {};
    std::vector<T> items(found->second.size() / sizeof(T));
    std::memcpy(items.data(), found->second.data(), items.size() * sizeof(T));
    return items;
  }
  template <class T>
  T value(Name name, T usual = {}) const {
    const std::vector<T> items = list<T>(name);
    return items.empty() ? usual : items.front();
  }
  const Described& part(Name name) const { return *parts.at(name).front(); }

  cudnnBackendDescriptorType_t kind;
  std::map<Name, std::string> values = {};
  std::map<Name, std::vector<std::shared_ptr<Described>>> parts = {};
  bool is_final = false;
  std::optional<std::int64_t> first_engine = {};  // That an operation graph got a plan with.
};

struct ExecutionPlan {
  std::shared_ptr<const Described> graph;
  std::size_t workspace_bytes;
  bool uses_tensor_cores;
  bool is_faulty;
};

// Checks the addresses of a variant pack against the plan, and freezes them.
std::function<void()> bind_plan(const ExecutionPlan& plan, const Described& pack, const Gpu& gpu);

}  // namespace learner::simulator
