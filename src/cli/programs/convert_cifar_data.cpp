#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/mnist_cifar.hpp"

namespace learner::cli {
namespace {

int run(int argc, char** argv) {
  const Usage usage{"convert_cifar_data IN OUT [lmdb]",
                    "Writes CIFAR-10's binary version, as a folder or an archive, as "
                    "two LMDBs in the folder OUT.",
                    {"overwrite"},
                    "convert_cifar_data cifar-10-binary.tar.gz data/cifar10"};
  return run_tool(argc, argv, usage, 2, 3, [](const auto& words) {
    if (words.size() == 3) check_backend(words[2]);
    data::convert_cifar(words[0], words[1], FLAGS_overwrite);
  });
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
