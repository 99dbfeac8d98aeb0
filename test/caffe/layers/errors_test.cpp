#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

TEST_CASE("a layer that cannot be built names its line, itself and the cause", "[layers]") {
  const auto [rest, cause] = GENERATE(table<std::string, std::string>({
      {"type: 'Relu' bottom: 'x'", "unknown layer type \"Relu\"; did you mean \"ReLU\"?"},
      {"type: 'Wavelet' bottom: 'x'", "the layer type \"Wavelet\" is unknown or not supported"},
      {"type: 'Reshape' bottom: 'x' reshape_param { shape { dim: [7, -1] } }",
       "300 values of its bottom of shape 2x6x5x5 do not match the dims 7, -1"},
      {"type: 'Reshape' bottom: 'z' reshape_param { shape { dim: [0, 0, 0] } }", "copies axis 2"},
      {"type: 'Reshape' bottom: 'z' reshape_param { shape { dim: [-1, -1] } }", "only one dim"},
      {"type: 'Slice' bottom: 'x' top: 'w' slice_param { slice_point: 6 }", "must increase"},
      {"type: 'Slice' bottom: 'z' top: 'w'", "2 tops do not divide the axis of length 3"},
      {"type: 'Crop' bottom: ['x', 'x'] crop_param { offset: 1 }", "do not fit axis 2"},
      {"type: 'Tile' bottom: 'x'", "needs tiles"},
      {"type: 'Permute' bottom: 'z' permute_param { order: [0, 2] }", "2x3 has no axis 2"},
      {"type: 'Permute' bottom: 'x' permute_param { order: [1, 1] }", "axis 1 twice"},
      {"type: 'Normalize' bottom: 'x' norm_param { eps: -1 }", "eps is -1"},
      {"type: 'PriorBox' bottom: ['x', 'x']", "needs a min_size"},
      {"type: 'PriorBox' bottom: ['x', 'z'] prior_box_param { min_size: 2 }", "needs four axes"},
      {"type: 'PriorBox' bottom: ['x', 'x'] prior_box_param { min_size: 0.2 }", "is in pixels"},
      {"type: 'PriorBox' bottom: ['x', 'x'] prior_box_param { min_size: 2 max_size: 2 }",
       "above its min_size"},
      {"type: 'PriorBox' bottom: ['x', 'x'] prior_box_param { min_size: 2 step_h: 2 }",
       "both step_h and step_w"},
      {"type: 'PriorBox' bottom: ['x', 'x'] prior_box_param { min_size: 2 variance: [1, 2] }",
       "one variance or four"},
      {"type: 'Upsample' bottom: 'z'", "no axis after its channels"},
      {"type: 'Upsample' bottom: 'x' upsample_param { scale: 2 size: 9 }", "scale or size"},
      {"type: 'Upsample' bottom: 'x' upsample_param { scale: 2000000000 }",
       "axes of up to 1048576"},
      {"type: 'Upsample' bottom: 'x' upsample_param { align_corners: true }",
       "needs mode: BILINEAR"},
      {"type: 'SoftArgmax' bottom: 'x' soft_argmax_param { beta: 0 }", "beta is 0"},
      {"type: 'L1Loss' bottom: ['x', 'x', 'z']", "weights of shape 2x3 must match the first axes"},
      {"type: 'ArgMax' bottom: 'z' argmax_param { top_k: 4 }", "there are 3 values"},
      {"type: 'SPP' bottom: 'x' spp_param { pyramid_height: 99 }", "do not fit a side of 5"},
      {"type: 'Log' bottom: 'x' log_param { base: 1 }", "base is 1"},
      {"type: 'EuclideanLoss' bottom: ['x', 'z']", "the same batch size and number of values"},
      {"type: 'LSTM' bottom: ['x', 'z'] recurrent_param { num_output: 1 }", "steps x streams"},
      {"type: 'ReLU' bottom: 'xx'", "the bottom \"xx\" is not the top of an earlier layer"},
      {"type: 'ReLU' bottom: ['x', 'z']", "it has 2 bottoms, but its type takes 1"},
      {"type: 'Accuracy' bottom: ['x', 'z'] top: 'x'", "need 50 labels"},
      {"type: 'Pooling' bottom: 'x' top: 'z' pooling_param { kernel_size: 2 }",
       "the top \"z\" already exists"},
      {"type: 'ReLU' bottom: 'x' loss_weight: [1, 2]", "2 loss_weight values for 1 tops"},
      {"type: 'ReLU' bottom: 'x' param { lr_mult: 1 }", "1 param entries but only 0 blobs"},
      {"type: 'Eltwise' bottom: ['x', 'z']", "shapes 2x6x5x5 and 2x3, which must be equal"},
      {"type: 'Concat' bottom: ['x', 'z']", "which may differ only on axis 1"},
      {"type: 'Concat' bottom: 'x' concat_param { axis: 4 }", "has no axis 4"},
      {"type: 'Scale' bottom: ['x', 'z']", "does not match the first"},
      {"type: 'Convolution' bottom: 'x' convolution_param { kernel_size: 1 }",
       "needs a num_output"},
      {"type: 'Convolution' bottom: 'x' convolution_param { num_output: 4 }",
       "needs a kernel_size"},
      {"type: 'Convolution' bottom: 'x' convolution_param { num_output: 4 kernel_h: 2 }",
       "give both kernel_h and kernel_w"},
      {"type: 'Convolution' bottom: 'x' convolution_param { num_output: 4 kernel_size: 1 stride: 0 "
       "}",
       "stride is 0"},
      {"type: 'Convolution' bottom: 'x' convolution_param { num_output: 4 kernel_size: 1 group: 4 "
       "}",
       "group 4 must divide both the 6 input channels"},
      {"type: 'Convolution' bottom: 'x' convolution_param { num_output: 4 kernel_size: 6 }",
       "kernel spans 6 values"},
      {"type: 'Convolution' bottom: 'z' convolution_param { num_output: 4 kernel_size: 1 }",
       "has 0 spatial axes"},
      {"type: 'Pooling' bottom: 'x' pooling_param { kernel_size: 7 }", "kernel does not fit"},
      {"type: 'Pooling' bottom: 'x' pooling_param { kernel_size: 2 pad: 2 }",
       "must be smaller than the kernel"},
      {"type: 'InnerProduct' bottom: 'x' inner_product_param { num_output: 4000000000 }",
       "exceeds the limit of 2147483647 values"},
      {"type: 'InnerProduct' bottom: 'x' inner_product_param { num_output: 4 weight_filler { type: "
       "'xaver' } }",
       "did you mean \"xavier\"?"},
      {"type: 'BatchNorm' bottom: 'x' param { lr_mult: 1 }", "cannot be trained"},
      {"type: 'Scale' bottom: 'x' scale_param { bias_term: true } param { name: 'w' lr_mult: 1 } "
       "param { name: 'w' lr_mult: 0 }",
       "another lr_mult"},
      {"type: 'LRN' bottom: 'x' lrn_param { local_size: 4 }", "must be odd"},
      {"type: 'Dropout' bottom: 'x' dropout_param { dropout_ratio: 1 }", "dropout_ratio is 1"},
      {"type: 'Input' input_param { shape { dim: [0, 3] } }", "every size must be positive"},
  }));
  const NetSpec net = net_from_text(
      "layer { type: 'Input' top: ['x', 'z'] input_param { shape { dim: [2, 6, 5, 5] } shape { "
      "dim: [2, 3] } } }\n"
      "layer { name: 'bad' top: 'y' " +
      rest + " }");
  ParameterTable table;
  CHECK_THROWS_WITH(build_net(net, {}, table),
                    Catch::StartsWith("net:2: layer \"bad\": ") && Catch::Contains(cause));
}

TEST_CASE("the line is that of the field at fault", "[layers]") {
  const NetSpec net = net_from_text(
      "input: 'x' input_dim: [1, 3, 4, 4]\nlayer {\n name: 'c' type: 'Convolution'\n bottom: 'x' "
      "top: 'y'\n"
      " convolution_param {\n  num_output: 4 kernel_size: 1\n  group: 2\n }\n}");
  ParameterTable table;
  CHECK_THROWS_WITH(build_net(net, {}, table), Catch::StartsWith("net:7: layer \"c\": group 2"));
}

}  // namespace
}  // namespace learner::testing
