#include <glog/logging.h>

#include "backend_flag.hpp"
#include "cli/command_line.hpp"
#include "data/mnist.hpp"

int main(int argc, char** argv) {
  const learner::cli::Usage usage{"convert_mnist_data IMAGES LABELS DB",
                                  "Writes IDX files, plain or gzipped, as an LMDB.",
                                  {"backend"}};
  return learner::cli::run_tool(argc, argv, usage, 3, 3, [](const auto& words) {
    check_backend();
    const learner::Index written = learner::convert_mnist(words[0], words[1], words[2]);
    LOG(INFO) << "Processed " << written << " files.";
  });
}
