#include "caffe/format/blobs.hpp"
#include "cli/programs/upgrade_tool.hpp"

using namespace learner;

int main(int argc, char** argv) {
  const cli::Usage usage{"upgrade_net_proto_binary IN OUT",
                         "Writes an old .caffemodel with today's layers.",
                         {"overwrite"},
                         "upgrade_net_proto_binary old.caffemodel new.caffemodel"};
  return run_upgrade(argc, argv, usage, "NetParameter binary", [](const Path& file) {
    NetFile net{{}, {file, {}, {}}};
    parse_binary_proto(read_file(file), file, Role::weights, net.param);
    if (net.param.layer().empty() && net.param.layers().empty())
      fail("{} is not a .caffemodel", file.string());
    return upgraded_net(net).SerializeAsString();
  });
}
