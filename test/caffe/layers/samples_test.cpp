// What tensors say of their samples, against what another batch does to their shapes.

#include "caffe/layers/net_graph.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/random_net.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::testing {
namespace {

NetGraph built_at(const NetSpec& spec, Index batch) {
  ParameterTable table;
  const auto describe = [](const LayerSpec& layer, std::size_t) {
    return selftest::source_of(layer)->format();
  };
  return build_net(spec, describe, table, nullptr, {.batch = batch});
}

// Gives the number of tops whose samples are apart.
int check_axes(const NetSpec& spec) {
  const NetGraph small = built_at(spec, 6);
  const NetGraph large = built_at(spec, 12);
  int apart = 0;
  for (std::size_t i = 0; i < small.tops.size(); ++i) {
    const Tensor& top = small.graph[small.tops[i].tensor];
    CAPTURE(small.tops[i].name);
    Shape expected = top.shape;
    if (const std::optional<std::size_t> axis = top.sample_axis()) {
      expected[*axis] *= 2;
      ++apart;
    }
    CHECK(large.tops[i].shape == expected);
  }
  return apart;
}

TEST_CASE("in random nets, the axis that grows with the batch is the sample axis", "[layers]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const std::string text = random_net(seed);
    CAPTURE(text);
    CHECK(check_axes(net_from_text(text)) > 1);
  }
}

TEST_CASE("layers that move the samples say where to", "[layers]") {
  constexpr auto kApart = Samples::Kind::apart;
  const std::string time_major =
      "layer { type: 'Permute' bottom: 'x' top: 't' permute_param { order: [1, 0] } }";
  const std::string twice =
      "layer { type: 'Concat' bottom: ['x', 'x'] top: 't' concat_param { axis: 0 } }";
  const auto last = [](const std::string& text) { return "layer { top: 'y' " + text + " }"; };
  const auto [layers, expected] = GENERATE_COPY(table<std::string, Samples>({
      {last("type: 'Pooling' bottom: 'x' pooling_param { kernel_size: 2 }"), {kApart, 1, 6}},
      {last("type: 'Permute' bottom: 'x' permute_param { order: [3, 1, 0] }"), {kApart, 5 * 4, 6}},
      {last("type: 'Tile' bottom: 'x' tile_param { axis: 0 tiles: 3 }"), {kApart, 3, 6}},
      {last("type: 'Softmax' bottom: 'x' softmax_param { axis: 0 }"), {kApart, 1, 6}},
      {time_major +
           last("type: 'InnerProduct' bottom: 't' inner_product_param { axis: 2 num_output: 7 }"),
       {kApart, 4, 6}},
      {time_major + last("type: 'Concat' bottom: ['t', 't'] concat_param { axis: 0 }"),
       {kApart, 8, 6}},
      {twice + last("type: 'ReLU' bottom: 't'"), {kApart, 2, 6}},
      {twice + last("type: 'Slice' bottom: 't' top: 'z' slice_param { axis: 0 }"), {kApart, 1, 6}},
      {last("type: 'Slice' bottom: 'x' top: 'z' slice_param { axis: 0 }"), kMixedSamples},
      {last("type: 'Reduction' bottom: 'x'"), kMixedSamples},
      {last("type: 'PriorBox' bottom: ['x', 'x'] prior_box_param { min_size: 1 }"), {}},
  }));
  CAPTURE(layers);
  const NetGraph net = built_at(
      net_from_text("layer { type: 'Input' top: 'x' input_param { shape { dim: [6, 4, 3, 5] } } }" +
                    layers),
      6);
  CHECK(net.graph[net.tops.back().tensor].samples_in_caffe_order() == expected);
}

}  // namespace
}  // namespace learner::testing
