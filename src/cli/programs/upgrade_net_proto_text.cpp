#include "cli/programs/upgrade_tool.hpp"

using namespace learner;

int main(int argc, char** argv) {
  const cli::Usage usage{"upgrade_net_proto_text IN OUT",
                         "Writes an old net in today's syntax.",
                         {"overwrite"},
                         "upgrade_net_proto_text old.prototxt new.prototxt"};
  return run_upgrade(argc, argv, usage, "NetParameter text",
                     [](const Path& file) { return prototxt_of(upgraded_net(read_net(file))); });
}
