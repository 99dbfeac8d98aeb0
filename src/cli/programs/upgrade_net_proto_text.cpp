#include "cli/programs/upgrade_tool.hpp"

namespace learner::cli {
namespace {

int run(int argc, char** argv) {
  const Usage usage{"upgrade_net_proto_text IN OUT",
                    "Converts an old net to the current syntax.",
                    {"overwrite"},
                    "upgrade_net_proto_text old.prototxt new.prototxt"};
  return run_upgrade(argc, argv, usage, "NetParameter text", [](const Path& file) {
    return caffe::prototxt_of(caffe::upgraded_net(caffe::read_net(file)));
  });
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
