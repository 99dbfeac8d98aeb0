#include "cuda/gpu_choice.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner::cuda {
namespace {

constexpr int kVolta = 70;
constexpr int kTuring = 75;
constexpr int kFirstCudaWithoutVolta = 13000;
constexpr std::size_t kFirstCudnnWithoutVolta = 91100;

std::vector<int> listed_gpus(const std::string& request) {
  std::vector<int> ordinals;
  for (const std::string& word : split(request, ',')) {
    const std::optional<Index> ordinal = parse_integer(trim(word));
    if (!ordinal || *ordinal < 0 || *ordinal > INT16_MAX) {
      ordinals.clear();
      break;
    }
    ordinals.push_back(static_cast<int>(*ordinal));
  }
  if (ordinals.empty()) {
    fail<UsageError>("--gpu is \"{}\"; give a number, a list such as 0,1, or all", request);
  }
  return ordinals;
}

}  // namespace

int requested_gpus(const std::string& request, int visible) {
  return request == "all" ? visible : static_cast<int>(listed_gpus(request).size());
}

std::vector<int> usable_gpus(const std::string& request, int visible) {
  std::vector<int> ordinals = request == "all" ? std::vector{0} : listed_gpus(request);
  if (visible == 1 && ordinals.size() == 1) return {0};
  if (std::ranges::max(ordinals) >= visible) {
    fail("GPU {} was asked for, but a host has only {}", std::ranges::max(ordinals),
         counted(visible, "visible GPU"));
  }
  if (ordinals.size() > 1) return ordinals;
  while (ordinals.back() + 1 < visible) ordinals.push_back(ordinals.back() + 1);
  return ordinals;
}

std::vector<std::string> gpu_addresses() {
  std::vector<std::string> addresses;
  for (const Gpu& gpu : visible_gpus().gpus) addresses.push_back(gpu.pci_address);
  return addresses;
}

int choose_gpu(const std::string& request, int visible, int rank_on_host) {
  const std::vector<int> listed = request == "all" ? std::vector{0} : listed_gpus(request);
  if (visible == 1) return 0;
  if (listed.size() > 1 && rank_on_host >= std::ssize(listed)) {
    fail("--gpu lists {} GPUs, but this host has more ranks; list one for each", listed.size());
  }
  const int ordinal = listed.size() > 1 ? listed[rank_on_host] : listed.front() + rank_on_host;
  if (ordinal >= visible) {
    fail(
        "this rank needs GPU {}, but only {} are visible; start fewer ranks on this host, or give "
        "--device cpu",
        ordinal, visible);
  }
  return ordinal;
}

void check_supported(const Gpu& gpu, int ordinal, int cuda_version, std::size_t cudnn_version) {
  const int capability = gpu.major * 10 + gpu.minor;
  const bool supports_volta =
      cuda_version < kFirstCudaWithoutVolta && cudnn_version < kFirstCudnnWithoutVolta;
  if (capability >= (supports_volta ? kVolta : kTuring)) return;
  fail(
      "GPU {} ({}) is not supported: {}. Otherwise choose another with --gpu, or give --device cpu",
      ordinal, to_string(gpu),
      capability < kVolta ? "learner needs compute capability 7.0 or higher"
                          : "it needs a build with CUDA 12 and cuDNN 9.10 or older, which "
                            "`tools/build-conda --cuda` makes");
}

std::string to_string(const Gpu& gpu) {
  return fmt::format("{}, compute capability {}.{}, {}", gpu.name, gpu.major, gpu.minor,
                     format_bytes(gpu.memory_bytes));
}

}  // namespace learner::cuda
