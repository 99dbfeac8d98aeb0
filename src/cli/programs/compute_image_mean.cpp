#include "base/outputs.hpp"
#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/inspect.hpp"

DEFINE_bool(per_channel, false,
            "log each channel's mean and standard deviation, for images of any sizes");

namespace learner::cli {
namespace {

void compute_image_mean(const std::vector<std::string>& words) {
  if (FLAGS_backend != "leveldb") check_backend();
  const bool writes = words.size() == 2;
  if (FLAGS_per_channel && writes) fail<UsageError>("--per_channel writes no file; omit OUT");
  const data::Database database(words[0]);
  if (FLAGS_per_channel) {
    const data::ChannelStatistics statistics =
        data::compute_channel_statistics(database, chosen_threads());
    data::log_channel_values("mean_value", statistics.means);
    data::log_channel_values("std_value", statistics.deviations);
    return;
  }
  if (writes) prepare_output(words[1], existing_unless(FLAGS_overwrite));
  const caffe::Blob mean = data::compute_mean(database, chosen_threads());
  if (writes) caffe::write_mean(words[1], mean);
  data::log_channel_values("mean_value", caffe::channel_means(mean));
}

int run(int argc, char** argv) {
  const Usage usage{"compute_image_mean [FLAGS] DB [OUT]",
                    "Logs each channel's mean, and writes the mean image to OUT.",
                    {"per_channel", "overwrite", "threads", "backend"},
                    "compute_image_mean train_lmdb mean.binaryproto"};
  return run_tool(argc, argv, usage, 1, 2, compute_image_mean);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
