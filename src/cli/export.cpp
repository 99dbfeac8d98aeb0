#include <glog/logging.h>

#include "base/outputs.hpp"
#include "cli/command_line.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "cli/spread.hpp"
#include "cpu/cpu_device.hpp"
#include "onnx/export.hpp"

namespace learner::cli {

void export_command(World& world) {
  required("weights", FLAGS_weights);
  required("output", FLAGS_output);
  if (!world.is_root()) return;
  prepare_output(FLAGS_output);
  World alone(World::Alone{}, world);
  const NetSpec net = chosen_net(caffe::TEST, {}).spec;
  write_output(FLAGS_output,
               export_onnx(alone, *cpu::make_device(alone, 1), net,
                           {.weights = read_weights(weights_files(), {}),
                            .blob = FLAGS_blob,
                            .batch = one_batch_size(1),
                            .image = is_given("input_shape") ? input_shape() : Shape{},
                            .producer_version = own_version()}));
  LOG(INFO) << "Wrote " << FLAGS_output;
}

}  // namespace learner::cli
