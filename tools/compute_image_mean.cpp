#include <glog/logging.h>

#include <numeric>

#include "backend_flag.hpp"
#include "cli/command_line.hpp"
#include "data/mean.hpp"

namespace {

void compute_image_mean(const std::vector<std::string>& words) {
  check_backend();
  const auto source = learner::open_database(words[0]);
  if (words.size() == 2) learner::prepare_to_write(words[1]);
  const learner::Blob mean = learner::compute_mean(*source);
  if (words.size() == 2) learner::write_mean(words[1], mean);
  const learner::Index pixels = mean.shape[1] * mean.shape[2];
  for (learner::Index c = 0; c < mean.shape[0]; ++c) {
    const auto first = mean.values.begin() + c * pixels;
    LOG(INFO) << "mean_value channel [" << c
              << "]: " << std::accumulate(first, first + pixels, 0.0) / static_cast<double>(pixels);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const learner::cli::Usage usage{"compute_image_mean DB [OUT]",
                                  "Logs each channel's mean, and writes the mean image to OUT.",
                                  {"backend"}};
  return learner::cli::run_tool(argc, argv, usage, 1, 2, compute_image_mean);
}
