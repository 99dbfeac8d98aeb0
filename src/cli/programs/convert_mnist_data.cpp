#include <glog/logging.h>

#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/mnist_cifar.hpp"

namespace learner::cli {
namespace {

int run(int argc, char** argv) {
  const Usage usage{
      "convert_mnist_data IMAGES LABELS DB",
      "Writes IDX files, plain or gzipped, as an LMDB.",
      {"overwrite", "backend"},
      "convert_mnist_data train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz train_lmdb"};
  return run_tool(argc, argv, usage, 3, 3, [](const auto& words) {
    check_backend();
    const Index written = data::convert_mnist(words[0], words[1], words[2], FLAGS_overwrite);
    LOG(INFO) << "Processed " << written << " files.";
  });
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
