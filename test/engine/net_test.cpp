#include "engine/net.hpp"
#include "backend/cpu/cpu_device.hpp"
#include "data/sources/database_writer.hpp"
#include "engine/evaluation.hpp"
#include "engine/weights.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

constexpr const char* kConvolutionalLayers = R"(
  layer { name: "a" type: "Convolution" bottom: "x" top: "a"
    convolution_param { num_output: 8 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
  layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
  layer { name: "b" type: "Convolution" bottom: "a" top: "b"
    convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "y" top: "loss" })";

Size size_of_image(Index number) { return {4 + number % 5, 9 - number % 3}; }

std::vector<float> bytes_of_image(Index number, Index channels, Index values) {
  const Size size = size_of_image(number);
  std::vector<float> bytes(channels * size.height * size.width);
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<float>(Random(number).below(i, values));
  return bytes;
}

// Images and their masks, each pair of its own size.
SolverSpec write_segmentation_job(const Scratch& scratch, const std::string& settings) {
  for (const auto& [name, channels, values] :
       {std::tuple("images", 3, 4), std::tuple("masks", 1, 2)}) {
    if (std::filesystem::exists(scratch / name)) continue;
    DatabaseWriter writer(scratch / name);
    for (Index i = 0; i < 15; ++i) {
      caffe::Datum datum;
      datum.set_channels(channels);
      datum.set_height(static_cast<int>(size_of_image(i).height));
      datum.set_width(static_cast<int>(size_of_image(i).width));
      for (const float value : bytes_of_image(i, channels, values))
        datum.mutable_data()->push_back(static_cast<char>(value));
      writer.add(fmt::format("{:08}", i), datum.SerializeAsString());
    }
    writer.finish();
  }
  scratch.write("net.prototxt", std::string(R"(
    layer { type: "Data" top: "x" data_param { source: "images" batch_size: 1 } }
    layer { type: "Data" top: "y" data_param { source: "masks" batch_size: 1 } })") +
                                    kConvolutionalLayers);
  return read_solver(scratch.write(
      "solver.prototxt",
      "net: 'net.prototxt' base_lr: 0.05 momentum: 0.9 lr_policy: 'fixed' max_iter: 99 "
      "random_seed: 1 test_iter: 4 test_interval: 3 " +
          settings));
}

NetSpec net_with_inputs(Size size) {
  return net_from_text(
      fmt::format(
          "layer {{ type: 'Input' top: ['x', 'y'] input_param {{ shape {{ dim: [1, 3, {0}, {1}] }} "
          "shape {{ dim: [1, 1, {0}, {1}] }} }} }}",
          size.height, size.width) +
      kConvolutionalLayers);
}

TopValues image_and_mask(Size size, std::vector<float> image, std::vector<float> mask) {
  const auto blob = [&](Index channels, std::vector<float> values) {
    return std::make_shared<const Blob>(
        Blob{{1, channels, size.height, size.width}, std::move(values)});
  };
  return {{{0, 0}, blob(3, std::move(image))}, {{0, 1}, blob(1, std::move(mask))}};
}

// The same steps, each with a model that is built for its image alone.
std::vector<float> train_one_size_at_a_time(Device& device, int steps) {
  World alone(World::Alone{}, world());
  std::vector<std::vector<float>> saved;
  for (int step = 0;; ++step) {
    const Model model({net_with_inputs(size_of_image(step))}, {}, device.target(),
                      {.training = Training{}});
    Replica replica(alone, device, model, 1);
    initialise_weights(replica, {});
    const std::size_t count = model.table.parameters.size();
    const auto part = [&](std::size_t i) {
      return i < count ? State::Part::weights : State::Part::history;
    };
    for (std::size_t i = 0; i < saved.size(); ++i)
      replica.state.write(part(i), i % count, saved[i]);
    if (step == steps) return state_values(replica);
    Net net(replica);
    net.set_inputs(image_and_mask(size_of_image(step), bytes_of_image(step, 3, 4),
                                  bytes_of_image(step, 1, 2)));
    net.enqueue_step({.rate = 0.05F, .momentum = 0.9F});
    net.take_result();
    saved.clear();
    for (std::size_t i = 0; i < 2 * count; ++i)
      saved.push_back(replica.state.read(part(i), i % count));
  }
}

void check_images_of_many_sizes(Device& device, double tolerance) {
  const Scratch scratch;
  CHECK(relative_distance(train_steps(device, write_segmentation_job(scratch, ""), 12),
                          train_one_size_at_a_time(device, 12)) <= tolerance);
}

TEST_CASE("a convolutional net trains on each image at its own size", "[engine]") {
  TestDevice device(world(), GENERATE(0, 1, 2));
  check_images_of_many_sizes(device, 0);
}

TEST_CASE("so it does on a GPU", "[gpu]") {
  if (const auto gpu = open_gpu({Precision::fp32})) check_images_of_many_sizes(*gpu, 1e-4);
}

TEST_CASE("ranks with images of different sizes match one rank that accumulates them",
          "[engine][ranks]") {
  const Scratch scratch;
  TestDevice device(world(), world().rank());
  const std::vector<float> together =
      train_steps(device, write_segmentation_job(scratch, "iter_size: 2"), 4);
  World alone(World::Alone{}, world());
  TestDevice own(alone, 0);
  Solver solver(alone, own,
                write_segmentation_job(scratch, fmt::format("iter_size: {}", 2 * world().size())),
                {});
  for (int step = 0; step < 4; ++step) solver.step();
  CHECK(relative_distance(together, state_values(solver.replica())) < 1e-5);
}

TEST_CASE("the cache of plans is bounded, and a plan that it dropped gives the same result again",
          "[engine]") {
  TestDevice device(world(), 0);
  const Model model({net_with_inputs({2, 2})}, {}, device.target(), {});
  Replica replica(world(), device, model, 1);
  initialise_weights(replica, {});
  Net net(replica);
  const auto pass_at = [&](Index width) {
    net.reshape({{.inputs = {{{0, 0}, {1, 3, 1, width}}, {{0, 1}, {1, 1, 1, width}}},
                  .fetched = {{{3, 0}}}}});
    net.set_inputs(
        image_and_mask({1, width}, std::vector<float>(3 * width, 1), std::vector<float>(width)));
    net.enqueue_pass();
    return net.take_result();
  };
  const PassResult first = pass_at(3);
  CHECK(first.fetched.at(0).shape == Shape{1, 2, 1, 3});
  CHECK(pass_at(3).plan == first.plan);
  for (Index width = 4; width < 4 + Index{PlanCache::kMostPlans}; ++width) pass_at(width);
  CHECK(net.cached_plans() == PlanCache::kMostPlans);
  const PassResult again = pass_at(3);
  CHECK(again.plan != first.plan);
  CHECK(again.fetched.at(0).values == first.fetched.at(0).values);
}

TEST_CASE("the cache keeps fewer plans if their constants are large", "[engine]") {
  const auto device = cpu::make_device(world(), 1);
  const Model model({net_from_text(R"(
    layer { type: "Input" top: "x" input_param { shape { dim: [1, 1, 1, 1] } } }
    layer { type: "PriorBox" bottom: ["x", "x"] top: "anchors" prior_box_param { min_size: 1 } })")},
                    {}, device->target(), {});
  Replica replica(world(), *device, model, 1);
  Net net(replica);
  // Each position has an anchor of 32 bytes, so two plans fit and three do not.
  for (const Index width : {600, 601, 602})
    net.reshape({{.inputs = {{{0, 0}, {1, 1, 700, width}}}}});
  CHECK(net.cached_plans() == 1 + 2);
}

TEST_CASE("a plan without the first data layer still pairs the others", "[engine]") {
  const Scratch scratch;
  write_database(scratch / "db", 3, {1, 1, 1});
  const std::string data = R"(
    layer { type: "Data" top: "a" data_param { source: "db" batch_size: 1 } }
    layer { type: "Data" top: "b" data_param { source: "db" batch_size: 1 } }
    layer { type: "Data" top: "c" data_param { source: "db" batch_size: 1 } }
    layer { type: "EuclideanLoss" bottom: ["b", "c"] })";
  const Model model({select_layers(read_net(scratch.write("net.prototxt", data)), caffe::TEST, {})},
                    source_opener({}), cpu::target(), {});
  CHECK(model.recompile(0, {{.inputs = {{{0, 0}, {1, 1, 1, 1}}}}}).leaders ==
        std::vector<std::size_t>{0, 0});
}

TEST_CASE("a shape that does not fit the memory is refused, and the net goes on", "[engine]") {
  TestDevice device(world(), 0);
  const Model model(
      ModelSpec{{net_with_inputs({2, 2})}, {}, device.target(), {}, {{.limit = 1 << 20}}});
  Replica replica(world(), device, model, 1);
  Net net(replica);
  CHECK_THROWS_WITH(
      net.reshape({{.inputs = {{{0, 0}, {1, 3, 500, 500}}, {{0, 1}, {1, 1, 500, 500}}}}}),
      Catch::Contains("more memory"));
  net.enqueue_pass();
  CHECK(net.take_result().loss == Approx(std::log(2)));
}

}  // namespace
}  // namespace learner::testing
