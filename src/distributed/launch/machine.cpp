#include <hwloc.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/owned.hpp"
#include "base/text.hpp"
#include "distributed/launch/layout.hpp"

namespace learner::distributed::launch {
namespace {

constexpr unsigned kNvidiaVendor = 0x10de;
constexpr unsigned kDisplayClass = 0x03;

Owned<hwloc_topology_t, hwloc_topology_destroy> load_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) fail("hwloc cannot start: {}", system_error_text());
  Owned<hwloc_topology_t, hwloc_topology_destroy> topology(handle);
  hwloc_topology_set_io_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // Linux lists the bus by itself. This plugin only adds the devices' names, and leaks.
  hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
  if (hwloc_topology_load(handle) != 0) {
    fail("hwloc cannot describe this machine: {}", system_error_text());
  }
  return topology;
}

CoreRange cores_within(hwloc_topology_t topology, hwloc_const_cpuset_t processors) {
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  const auto* first = hwloc_get_obj_inside_cpuset_by_depth(topology, processors, depth, 0);
  if (first == nullptr) return {0, 0};
  return {static_cast<int>(first->logical_index),
          static_cast<int>(hwloc_get_nbobjs_inside_cpuset_by_depth(topology, processors, depth))};
}

std::vector<hwloc_obj_t> gpus_on_bus(hwloc_topology_t topology) {
  std::vector<hwloc_obj_t> gpus;
  for (hwloc_obj_t device = nullptr;
       (device = hwloc_get_next_pcidev(topology, device)) != nullptr;) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id == kNvidiaVendor && pci.class_id >> 8 == kDisplayClass)
      gpus.push_back(device);
  }
  std::ranges::sort(gpus, {}, [](hwloc_obj_t gpu) {
    const auto& pci = gpu->attr->pcidev;
    return std::tuple(pci.domain, pci.bus, pci.dev);
  });
  return gpus;
}

}  // namespace

CoreRange Machine::all_cores() const {
  return {0, std::accumulate(sockets.begin(), sockets.end(), 0)};
}

std::string to_string(const Machine& machine) {
  return fmt::format("{}, {}, {}", counted(std::ssize(machine.sockets), "socket"),
                     counted(machine.all_cores().count, "core"),
                     counted(std::ssize(machine.gpus), "GPU"));
}

Machine this_machine(const std::vector<std::string>& gpu_addresses) {
  const auto owner = load_topology();
  hwloc_topology_t topology = owner.get();
  Machine machine;
  const int depth = hwloc_get_type_or_above_depth(topology, HWLOC_OBJ_PACKAGE);
  for (unsigned i = 0; i < hwloc_get_nbobjs_by_depth(topology, depth); ++i) {
    machine.sockets.push_back(
        cores_within(topology, hwloc_get_obj_by_depth(topology, depth, i)->cpuset).count);
  }
  std::vector<hwloc_obj_t> gpus;
  if (hwloc_topology_is_thissystem(topology) == 0) {
    gpus = gpus_on_bus(topology);
  } else {
    for (const std::string& address : gpu_addresses) {
      gpus.push_back(hwloc_get_pcidev_by_busidstring(topology, address.c_str()));
    }
  }
  // A virtual machine may hide the bus, and a container may have none of a GPU's cores.
  for (hwloc_obj_t gpu : gpus) {
    const CoreRange near =
        gpu == nullptr
            ? CoreRange{0, 0}
            : cores_within(topology, hwloc_get_non_io_ancestor_obj(topology, gpu)->cpuset);
    machine.gpus.push_back(near.count > 0 ? near : machine.all_cores());
  }
  return machine;
}

std::string slot_of(const Machine& machine, CoreRange cores) {
  const auto range_from = [&](int first) {
    std::vector<int> numbers(cores.count);
    std::iota(numbers.begin(), numbers.end(), first);
    return format_ranges(numbers);
  };
  int within = cores.first;
  std::size_t socket = 0;
  while (within >= machine.sockets[socket]) within -= machine.sockets[socket++];
  // Open MPI 5 finds a socket's first core as if those before it had as many, which the part of a
  // host that a scheduler grants often does not.
  const bool is_counted_alike =
      cores.first - within == static_cast<int>(socket) * machine.sockets[socket];
  if (!is_counted_alike || within + cores.count > machine.sockets[socket])
    return range_from(cores.first);
  return fmt::format("{}:{}", socket, range_from(within));
}

std::vector<std::string> slots_for(const Machine& machine, int ranks,
                                   const std::vector<int>& gpus) {
  std::vector<CoreRange> wanted(ranks, machine.all_cores());
  if (std::ssize(gpus) >= ranks) {
    for (int i = 0; i < ranks; ++i) wanted[i] = machine.gpus.at(gpus[i]);
  }
  std::vector<std::string> slots;
  for (auto own = wanted.begin(); own != wanted.end(); ++own) {
    const auto rivals = static_cast<int>(std::ranges::count(wanted, *own));
    const auto place = static_cast<int>(std::count(wanted.begin(), own, *own));
    // Equal parts, because the rank with the fewest cores limits the speed.
    const CoreRange part{own->first + own->count * place / rivals, own->count / rivals};
    slots.push_back(slot_of(machine, part.count > 0 ? part : *own));
  }
  return slots;
}

}  // namespace learner::distributed::launch
