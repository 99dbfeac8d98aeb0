#include "base/outputs.hpp"
#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/inspect.hpp"

DEFINE_bool(per_channel, false,
            "log each channel's mean and standard deviation, for images of any sizes");

namespace {

using namespace learner;

void compute_image_mean(const std::vector<std::string>& words) {
  if (FLAGS_backend != "leveldb") check_backend();
  const bool writes = words.size() == 2;
  if (FLAGS_per_channel && writes) fail<UsageError>("--per_channel writes no file; leave OUT out");
  const Database database(words[0]);
  if (FLAGS_per_channel) {
    const ChannelStatistics statistics = compute_channel_statistics(database, chosen_threads());
    log_channel_values("mean_value", statistics.means);
    log_channel_values("std_value", statistics.deviations);
    return;
  }
  if (writes) prepare_output(words[1], existing_unless(FLAGS_overwrite));
  const Blob mean = compute_mean(database, chosen_threads());
  if (writes) write_mean(words[1], mean);
  log_channel_values("mean_value", channel_means(mean));
}

}  // namespace

int main(int argc, char** argv) {
  const cli::Usage usage{"compute_image_mean [FLAGS] DB [OUT]",
                         "Logs each channel's mean, and writes the mean image to OUT.",
                         {"per_channel", "overwrite", "threads", "backend"},
                         "compute_image_mean train_lmdb mean.binaryproto"};
  return cli::run_tool(argc, argv, usage, 1, 2, compute_image_mean);
}
