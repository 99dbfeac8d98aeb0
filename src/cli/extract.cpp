#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/memory.hpp"
#include "predict/features.hpp"

DEFINE_string(backend, "lmdb", "the kind of database to write: lmdb or leveldb");

namespace learner::cli {

void extract_command(World& world) {
  required("weights", FLAGS_weights);
  FeatureOptions options{
      .weights = {},
      .blobs = split(required("blob", FLAGS_blob), ','),
      .databases = split(required("output", FLAGS_output), ','),
      .batches = positive("iterations", FLAGS_iterations).value_or(0),
      .writes_leveldb = choice("backend", FLAGS_backend, {"lmdb", "leveldb"}) == 1,
      .memory = memory_wish()};
  if (options.batches == 0) fail<UsageError>("--iterations is required; see --help");
  std::set<Path> distinct;
  for (const std::string& name : options.databases) {
    distinct.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(name) / "."));
    if (world.is_root() && std::filesystem::exists(name))
      fail("{} already exists; remove it, or choose another name", name);
  }
  if (distinct.size() != options.blobs.size() || options.databases.size() != options.blobs.size())
    fail<UsageError>("each of the {} needs a database of its own",
                     counted(std::ssize(options.blobs), "blob"));
  const NetSpec net = chosen_net(caffe::TEST, world.root_files()).spec;
  options.weights = read_weights(weights_files(), world.root_files());
  extract_features(world, *open_device(world).device, net, std::move(options));
}

}  // namespace learner::cli
