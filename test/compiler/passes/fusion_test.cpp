#include "backend/cpu/cpu_device.hpp"
#include "backend/cuda/cost.hpp"
#include "compiler/ops/convolution.hpp"
#include "engine/weights.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

// It gives every fusion something to do.
constexpr const char* kNet = R"(
layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { crop_size: 8 scale: 0.01 mean_value: 128 } data_param { source: "db" batch_size: 6 } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
layer { type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b"
        convolution_param { num_output: 16 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "b_norm" type: "BatchNorm" bottom: "b" top: "b" }
layer { name: "b_scale" type: "Scale" bottom: "b" top: "b" scale_param { bias_term: true } }
layer { type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }
layer { type: "ReLU" bottom: "sum" top: "sum" }
layer { name: "c" type: "Convolution" bottom: "sum" top: "c" param { lr_mult: 0 }
        convolution_param { num_output: 8 kernel_size: 1 bias_term: false weight_filler { type: "msra" } } }
layer { name: "c_norm" type: "BatchNorm" bottom: "c" top: "c" }
layer { type: "ReLU" bottom: "c" top: "c" }
layer { name: "d" type: "Convolution" bottom: "sum" top: "d"
        convolution_param { num_output: 5 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { type: "ReLU" bottom: "d" top: "d" }
layer { type: "Concat" bottom: "d" bottom: "c" top: "joined" }
layer { type: "Pooling" bottom: "joined" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "e" type: "InnerProduct" bottom: "pool" top: "e"
        inner_product_param { num_output: 16 weight_filler { type: "gaussian" std: 0.05 } } }
layer { name: "f" type: "InnerProduct" bottom: "e" top: "f" param { name: "shared" }
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
layer { name: "g" type: "InnerProduct" bottom: "f" top: "g" param { name: "shared" }
        inner_product_param { num_output: 16 } }
layer { name: "h" type: "InnerProduct" bottom: "g" top: "h" param { name: "shared" }
        inner_product_param { num_output: 16 } }
layer { name: "scores" type: "InnerProduct" bottom: "h" top: "scores"
        inner_product_param { num_output: 5 weight_filler { type: "gaussian" std: 0.05 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
)";

struct Outcome {
  // It holds nothing but gradients.
  std::vector<float> history() const {
    return {state.begin() + std::ssize(state) / 2, state.end()};
  }
  std::vector<float> state;
  std::vector<float> test_losses;  // Before and after more training.
  std::size_t bytes_moved = 0, scratch_bytes = 0;
  std::vector<std::string> ops = {};
};

Outcome train_and_test(Device& device, const std::set<Fusion>& left_out,
                       const std::string& overrides = "", const std::string& net_text = kNet) {
  const Scratch scratch;
  write_job(scratch, true);
  scratch.write("net.prototxt", net_text);
  const SolverSpec spec = read_solver(scratch / "solver.prototxt", overrides);
  const Model model({train_net(spec), test_nets(spec).front()}, source_opener(), device.target(),
                    {Training{{.weight_decay = 1e-3F}, {}, spec.param.iter_size()}, left_out});
  World alone(World::Alone{}, world());
  Replica replica(alone, device, model, 5);
  initialise_weights(replica, {});
  Net net(replica);
  Evaluator evaluator(replica, 1, {2}, 0);
  Outcome outcome;
  for (int step = 0; step < 4; ++step) {
    net.enqueue_step({.rate = 0.01F, .momentum = 0.9F});
    net.take_result();
    if (step % 2 == 1) outcome.test_losses.push_back(static_cast<float>(evaluator.run().loss));
  }
  outcome.state = state_values(replica);
  for (const CompiledNet& compiled : model.nets) {
    const Plan& plan = compiled.program.last;
    for (const Step& step : plan.steps) {
      outcome.bytes_moved += plan.operand_bytes(step);
      outcome.scratch_bytes += step.scratch_bytes;
    }
    for (const std::string& op : op_names(plan)) outcome.ops.push_back(op);
  }
  return outcome;
}

TEST_CASE("each fusion changes the plans, moves fewer bytes, and leaves the results", "[passes]") {
  const auto [fusion, op_that_goes] = GENERATE(table<Fusion, std::string>({
      {Fusion::affine_chains, "Relu"},
      {Fusion::folded_batch_norms, ""},
      {Fusion::softmax_losses, "Softmax"},
      {Fusion::stacked_matmuls, "MatMul"},
      {Fusion::gradient_sums, "Add"},
      {Fusion::joins_in_place, "Split"},
      {Fusion::convolution_epilogues, "Affine"},
      {Fusion::relu_signs, ""},
      {Fusion::hoisting, "StoredStatistics"},
  }));
  CAPTURE(static_cast<int>(fusion));
  TestDevice device(world(), 0);
  const Outcome fused = train_and_test(device, {});
  const Outcome unfused = train_and_test(device, {fusion});
  CHECK(relative_distance(fused.state, unfused.state) < 1e-5);
  CHECK(relative_distance(fused.test_losses, unfused.test_losses) < 1e-5);
  // Hoisted filters are padded by their packing, which otherwise happens in scratch memory.
  const std::size_t packing =
      fusion == Fusion::hoisting ? unfused.scratch_bytes - fused.scratch_bytes : 0;
  CHECK(fused.bytes_moved < unfused.bytes_moved + packing);
  if (!op_that_goes.empty()) {
    CHECK(std::ranges::count(fused.ops, op_that_goes) <
          std::ranges::count(unfused.ops, op_that_goes));
  }
}

TEST_CASE(
    "pooling before an Affine moves fewer bytes and gives the same, whatever the scale's sign",
    "[passes]") {
  const std::string norm =
      GENERATE("", "layer { name: 'norm' type: 'BatchNorm' bottom: 'a' top: 'a' }");
  const std::string filler = GENERATE("type: 'uniform' min: -1 max: 1", "value: 0");
  const std::string window =
      GENERATE("kernel_size: 2 stride: 2", "kernel_size: 3 stride: 2 pad: 1");
  const std::string net = R"(
    layer { name: "data" type: "Data" top: "data" top: "label"
            transform_param { crop_size: 8 scale: 0.01 mean_value: 128 } data_param { source: "db" batch_size: 6 } }
    layer { name: "a" type: "Convolution" bottom: "data" top: "a"
            convolution_param { num_output: 8 kernel_size: 3 pad: 1 bias_term: false weight_filler { type: "xavier" } } })" +
                          norm + R"(
    layer { name: "scale" type: "Scale" bottom: "a" top: "a"
            scale_param { bias_term: true bias_filler { value: 0.1 } filler { )" +
                          filler + R"( } } }
    layer { type: "ReLU" bottom: "a" top: "a" }
    layer { type: "Pooling" bottom: "a" top: "pool" pooling_param { )" +
                          window + R"( } }
    layer { name: "scores" type: "InnerProduct" bottom: "pool" top: "scores"
            inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
    layer { type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" })";
  CAPTURE(norm, filler, window);
  TestDevice device(world(), 0);
  const Outcome fused = train_and_test(device, {}, "", net);
  const Outcome unfused = train_and_test(device, {Fusion::pooling_first}, "", net);
  CHECK(relative_distance(fused.history(), unfused.history()) < 1e-5);
  CHECK(fused.bytes_moved < unfused.bytes_moved);
}

TEST_CASE("a time step of an LSTM is a matmul and a cell in each direction", "[passes]") {
  const auto launches_for = [](int time_steps, Precision precision) {
    const NetSpec net = net_from_text(fmt::format(
        "input: ['x', 'flags'] input_shape {{ dim: [{0}, 64, 8] }} input_shape {{ dim: [{0}, 64] }}"
        "layer {{ name: 'a' type: 'LSTM' bottom: ['x', 'flags'] top: 'y' loss_weight: 1 "
        "recurrent_param {{ num_output: 16 }} }}",
        time_steps));
    const Model model({net}, {}, cuda::target({precision}), {Training{}});
    return cuda::cost_of(model.nets.front().program, {precision}, cuda::known_gpus().front())
        .launches;
  };
  const Precision precision = GENERATE(Precision::tf32, Precision::fp16);
  CHECK(launches_for(40, precision) - launches_for(10, precision) == 4 * 30);
}

TEST_CASE("in a test, the BatchNorms of ResNet-50 are in its filters and biases", "[passes]") {
  const auto model = shipped_models()[2].compile(cpu::target(), 2, {}, caffe::TEST);
  const Program& program = model->nets.front().program;
  CHECK(std::ranges::count(op_names(program.setup), "ScaleFilters") == 53);
  CHECK(std::ranges::count(op_names(program.setup), "PackFilters") == 53);
  CHECK(std::ranges::count(op_names(program.last), "ConvolutionBiasRelu") == 33);
  CHECK(std::ranges::count(op_names(program.last), "AffineRelu") == 16);  // The residual sums.
}

TEST_CASE("a gated block with any activation has no transpose, and no pass for the activation",
          "[passes]") {
  const std::string activation = GENERATE("ReLU6", "Swish", "Mish");
  const NetSpec net = net_from_text(
      "layer { type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [2, 1, 9, 9] } } }"
      "layer { name: 'a' type: 'Convolution' bottom: 'x' top: 'a' convolution_param { num_output: "
      "8 kernel_size: 1 } }"
      "layer { type: 'BatchNorm' bottom: 'a' top: 'a' }"
      "layer { type: '" +
      activation +
      "' bottom: 'a' top: 'a' }"
      "layer { type: 'Pooling' bottom: 'a' top: 'b' pooling_param { pool: AVE global_pooling: true "
      "} }"
      "layer { name: 'c' type: 'InnerProduct' bottom: 'b' top: 'c' inner_product_param { "
      "num_output: 8 } }"
      "layer { type: 'Scale' bottom: ['a', 'c'] top: 'd' scale_param { axis: 0 } }"
      "layer { type: 'Pooling' bottom: 'd' top: 'e' pooling_param { pool: AVE global_pooling: true "
      "} loss_weight: 1 }");
  const Model model({net}, {}, GENERATE(cpu::target(), cuda::target({Precision::bf16})),
                    {Training{}});
  const std::vector<std::string> ops = op_names(model.nets.front().program.last);
  CHECK(std::ranges::count(ops, "AffineUnary") == 1);
  for (const char* absent : {"Transpose", "Unary", "UnaryGradient", "Multiply", "Add"})
    CHECK(std::ranges::count(ops, absent) == 0);
}

TEST_CASE("on a GPU, a fused net gives the same", "[gpu]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::bf16);
  const auto gpu = open_gpu({precision});
  if (!gpu) return;
  TestDevice in_fp32(world(), 0);
  TestDevice alike(world(), 0, precision);
  const std::vector<float> exact = train_and_test(in_fp32, {}).history();
  // In bf16 a GPU rounds at more places: its convolutions' biases and weight gradients.
  const double rounding = relative_distance(train_and_test(alike, {}).history(), exact);
  CAPTURE(rounding);
  CHECK(relative_distance(train_and_test(*gpu, {}).history(), exact) < 1e-5 + 1.5 * rounding);
}

TEST_CASE("bf16 rounds, and stays near fp32", "[passes]") {
  const std::string overrides = GENERATE("", "iter_size: 2");
  TestDevice fp32_device(world(), 0);
  TestDevice bf16_device(world(), 0, Precision::bf16);
  const Outcome exact = train_and_test(fp32_device, {}, overrides);
  const Outcome rounded = train_and_test(bf16_device, {}, overrides);
  CHECK(relative_distance(rounded.state, exact.state) > 1e-5);
  CHECK(relative_distance(rounded.state, exact.state) < 5e-3);
  CHECK(relative_distance(rounded.history(), exact.history()) < 0.1);
  CHECK(relative_distance(rounded.test_losses, exact.test_losses) < 2e-2);
  CHECK(rounded.bytes_moved < exact.bytes_moved * 6 / 10);
}

TEST_CASE("the update's copy of the weights is what converting them in each pass gives",
          "[passes]") {
  TestDevice device(world(), 0, Precision::bf16);
  const Outcome kept = train_and_test(device, {});
  const Outcome converted = train_and_test(device, {Fusion::hoisting});
  CHECK(kept.state == converted.state);
  CHECK(kept.test_losses == converted.test_losses);
  CHECK(std::ranges::count(kept.ops, "ConvertType") == 0);  // Pixels too go straight to bf16.
  CHECK(std::ranges::count(converted.ops, "ConvertType") > 5);
}

TEST_CASE("under bf16 a GPU's convolutions have one type, and the update gets floats", "[passes]") {
  const ShippedModel& shipped = GENERATE(from_range(shipped_models()));
  const auto model = shipped.compile(cuda::target({Precision::bf16}), 8);
  const Program& program = model->nets.front().program;
  for (const Step& step : program.last.steps) {
    CAPTURE(shipped.name, step.node.label.layer, step.node.op->traits().name);
    for (const auto* operands : {&step.node.inputs, &step.node.outputs}) {
      for (const TensorId id : *operands) {
        if (id == TensorId::none) continue;
        const Tensor& tensor = program.last[id];
        if (step.node.as<ops::Convolution>() != nullptr) CHECK(tensor.type == ElementType::bf16);
        if (tensor.address.region == Region::exchange) CHECK(tensor.type != ElementType::bf16);
      }
    }
  }
}

TEST_CASE("under bf16 the gradients of a shared weight are summed in fp32", "[passes]") {
  const auto layer = [](const std::string& bottom, const std::string& top) {
    return fmt::format(
        "layer {{ name: '{1}' type: 'InnerProduct' bottom: '{0}' top: '{1}' param {{ name: 'w' }} "
        "inner_product_param {{ num_output: 4 bias_term: false }} }}",
        bottom, top);
  };
  const NetSpec net =
      net_from_text("input: 'x' input_shape { dim: [2, 4] }" + layer("x", "a") + layer("a", "b") +
                    layer("b", "c") + "layer { type: 'ReLU' bottom: 'c' top: 'y' loss_weight: 1 }");
  const Model model({net}, {}, cuda::target({Precision::bf16}),
                    {Training{.passes = GENERATE(1, 2)}});
  const Plan& plan = model.nets.front().program.last;
  std::vector<ElementType> summands;
  for (const Step& step : plan.steps) {
    if (step.node.op->traits().name != "Add") continue;
    for (const TensorId input : step.node.inputs) summands.push_back(plan[input].type);
  }
  CHECK(summands == std::vector(4, ElementType::f32));
}

TEST_CASE("under bf16 indices stay in fp32, also when they travel with activations", "[passes]") {
  const NetSpec net = net_from_text(
      "input: ['x', 'i'] input_shape { dim: [2, 4] } input_shape { dim: [2, 1] }"
      "layer { type: 'InnerProduct' bottom: 'x' top: 'a' inner_product_param { num_output: 4 } }"
      "layer { type: 'Concat' bottom: ['a', 'i'] top: 'both' }"
      "layer { type: 'Slice' bottom: 'both' top: ['b', 'j'] slice_param { slice_point: 4 } }"
      "layer { type: 'Embed' bottom: 'j' top: 'e' embed_param { num_output: 2 input_dim: 300 } }");
  const Model model({net}, {}, cuda::target({Precision::bf16}), {});
  const Plan& plan = model.nets.front().program.last;
  const auto split = std::ranges::find(
      plan.steps, "Split", [](const Step& step) { return step.node.op->traits().name; });
  REQUIRE(split != plan.steps.end());
  CHECK(plan[split->node.inputs[0]].type == ElementType::f32);
}

TEST_CASE("in fp16, what needs more range stays in fp32", "[passes]") {
  // The type in which an op stores its result, between two convolutions.
  const auto type_of = [](const std::string& op, const std::string& layers, Precision precision) {
    const std::string convolve =
        "type: 'Convolution' convolution_param { num_output: 8 kernel_size: 1 bias_term: false }";
    const NetSpec net = net_from_text(
        "input: 'x' input_shape { dim: [2, 8, 4, 4] } layer { name: 'a' bottom: 'x' top: 'a' " +
        convolve + "}" + layers + "layer { name: 'c' bottom: 'b' top: 'c' " + convolve + "}");
    const Model model({net}, {}, cuda::target({precision}), {});
    const Plan& plan = model.nets.front().program.last;
    const Step& step = plan.steps.at(
        std::ranges::find(plan.steps, op,
                          [](const Step& own) { return own.node.op->traits().name; }) -
        plan.steps.begin());
    return plan[step.node.outputs[0]].type;
  };
  const std::string exp = "layer { type: 'Exp' bottom: 'a' top: 'b' }";
  CHECK(type_of("Unary", exp, Precision::fp16) == ElementType::f32);
  CHECK(type_of("Unary", exp, Precision::bf16) == ElementType::bf16);
  CHECK(type_of(
            "AveragePool",
            "layer { type: 'LRN' bottom: 'a' top: 'b' lrn_param { norm_region: WITHIN_CHANNEL } }",
            Precision::fp16) == ElementType::f32);
  const std::string fused =
      "layer { name: 's' type: 'Scale' bottom: 'a' top: 's' } layer { name: 'b' type: 'Eltwise' "
      "bottom: ['s', 'a'] top: 'b' ";
  CHECK(type_of("Affine", fused + "}", Precision::fp16) == ElementType::f16);
  CHECK(type_of("Affine", fused + "forward_type: FLOAT }", Precision::fp16) == ElementType::f32);
}

TEST_CASE("gradients that a caller fetches are never computed in fp16", "[passes]") {
  const NetSpec net = net_from_text(
      "input: 'x' input_shape { dim: [2, 4] } layer { name: 'a' type: 'InnerProduct' bottom: 'x' "
      "top: 'a' loss_weight: 1e-9 inner_product_param { num_output: 4 } }");
  const Model model({net}, {}, cuda::target({Precision::fp16}), {});
  Graph graph = model.nets.front().net.graph;
  graph.differentiated = {graph.parameters.front().tensor};
  const auto has_fp16 = [](const Program& program) {
    return std::ranges::count(program.last.tensors, ElementType::f16, &Tensor::type) > 0;
  };
  CHECK(has_fp16(model.nets.front().program));
  CHECK_FALSE(has_fp16(compile(graph, model.table, model.layout, model.target, {})));
}

TEST_CASE("a step is launched as one piece of captured work", "[passes][ranks]") {
  const Scratch scratch;
  TestDevice device(world(), 0, Precision::bf16);
  const std::uint64_t hash =
      hash_of(train_steps(device, write_job(scratch, true, "test_interval: 0"), 5));
  CHECK(device.replays() == 5);
  CHECK(world().gather(hash) == std::vector(world().size(), hash));
}

}  // namespace
}  // namespace learner::testing
