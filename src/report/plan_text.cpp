#include "report/plan_text.hpp"

#include <fmt/format.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include "base/text.hpp"

namespace learner {
namespace {

// A shared blob counts once for each layer that has it, as in a .caffemodel.
Index parameter_count(const Net& net, const ParameterTable& table) {
  Index count = 0;
  for (const Net::Layer& layer : net.layers) {
    for (const ParameterId id : layer.parameters)
      count += element_count(table.parameters[id].shape);
  }
  return count;
}

std::size_t exchanged_bytes(const Program& program) {
  return program.update ? program.report.shared_end : 0;
}

std::string step_lines(const Plan& plan) {
  std::string text;
  for (const Step& step : plan.steps) {
    const auto& outputs = step.node.outputs;
    const auto result =
        std::ranges::find_if(outputs, [](TensorId id) { return id != TensorId::none; });
    text += fmt::format("  {:<26} {:<24} {}\n", step.node.op->traits().name, step.node.label.layer,
                        to_string(plan[*result].shape));
  }
  return text;
}

}  // namespace

std::string plan_text(const Net& net, const ParameterTable& table, const Program& program,
                      const MemoryUse& memory) {
  std::string text = "Blobs (layer, type, top, shape)\n";
  for (const Net::Top& top : net.tops) {
    const caffe::LayerParameter& layer = net.layers[top.layer].spec.param;
    text += fmt::format("  {:<24} {:<16} {:<24} {}\n", layer.name(), layer.type(), top.name,
                        to_string(top.shape));
  }
  text += "\nOps (op, layer, result)\n" + step_lines(program.last);
  if (program.update) text += step_lines(*program.update);
  text += fmt::format("\nParameters: {}\n", parameter_count(net, table));
  text += fmt::format(
      "Device memory: {} (weights {}, history {}, arena {}, gradients and input {})\n",
      format_bytes(memory.device_bytes()), format_bytes(memory.weights),
      format_bytes(memory.history), format_bytes(memory.arena), format_bytes(memory.buffers));
  text += fmt::format("Summed over the ranks in each step: {}\n",
                      format_bytes(exchanged_bytes(program)));
  return text;
}

std::string plan_json(const Net& net, const ParameterTable& table, const Program& program,
                      const MemoryUse& memory) {
  google::protobuf::Struct object;
  auto& fields = *object.mutable_fields();
  const auto set = [&](const char* name, auto number) {
    fields[name].set_number_value(static_cast<double>(number));
  };
  set("parameters", parameter_count(net, table));
  set("peak_bytes", memory.device_bytes());
  set("arena_bytes", memory.arena);
  set("host_bytes", 0);  // No plan offloads to the host.
  set("exchanged_bytes", exchanged_bytes(program));
  auto& blobs = *fields["blobs"].mutable_struct_value()->mutable_fields();
  for (const Net::Top& top : net.tops) {
    auto& sizes = *blobs[top.name].mutable_list_value();
    sizes.Clear();
    for (const Index size : top.shape)
      sizes.add_values()->set_number_value(static_cast<double>(size));
  }
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(object, &text).ok()) {
    net.origin.fail("", "a blob's name is not UTF-8 text, which JSON needs");
  }
  return text + "\n";
}

}  // namespace learner
