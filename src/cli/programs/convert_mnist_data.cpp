#include <glog/logging.h>

#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/mnist_cifar.hpp"

int main(int argc, char** argv) {
  const learner::cli::Usage usage{
      "convert_mnist_data IMAGES LABELS DB",
      "Writes IDX files, plain or gzipped, as an LMDB.",
      {"overwrite", "backend"},
      "convert_mnist_data train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz train_lmdb"};
  return learner::cli::run_tool(argc, argv, usage, 3, 3, [](const auto& words) {
    check_backend();
    const learner::Index written =
        learner::convert_mnist(words[0], words[1], words[2], FLAGS_overwrite);
    LOG(INFO) << "Processed " << written << " files.";
  });
}
