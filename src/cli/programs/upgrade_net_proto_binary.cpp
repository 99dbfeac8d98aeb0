#include "caffe/format/blobs.hpp"
#include "cli/programs/upgrade_tool.hpp"

namespace learner::cli {
namespace {

int run(int argc, char** argv) {
  const Usage usage{"upgrade_net_proto_binary IN OUT",
                    "Converts an old .caffemodel to the current layer format.",
                    {"overwrite"},
                    "upgrade_net_proto_binary old.caffemodel new.caffemodel"};
  return run_upgrade(argc, argv, usage, "NetParameter binary", [](const Path& file) {
    caffe::NetFile net{{}, {file, {}, {}}};
    caffe::parse_binary_proto(read_file(file), file, caffe::FileKind::weights, net.param);
    if (net.param.layer().empty() && net.param.layers().empty())
      fail("{} is not a .caffemodel", file.string());
    return caffe::upgraded_net(net).SerializeAsString();
  });
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
