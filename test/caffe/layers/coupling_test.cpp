#include "engine/fit_model.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

// The net's blobs x (6x4x2x2) and label (6) go through `layers`.
std::string obstacle_of(const std::string& layers) {
  ParameterTable table;
  BatchSplitter splitter(net_from_text("layer { type: 'Input' top: ['x', 'label'] input_param { "
                                       "shape { dim: [6, 4, 2, 2] } shape { dim: 6 } } }"
                                       "layer { type: 'Silence' bottom: ['x', 'label'] }" +
                                       layers),
                         {}, table, nullptr, true);
  const bool is_split = splitter.counts() == std::vector{1, 2, 3, 6};
  CHECK(is_split == splitter.obstacle().empty());
  return splitter.obstacle();
}

std::string layer(const std::string& type, const std::string& settings = "") {
  return fmt::format(
      "layer {{ name: 'it' type: '{}' bottom: 'x' top: 'y' {} }}"
      "layer {{ type: 'Silence' bottom: 'y' }}",
      type, settings);
}

std::string scored(const std::string& type, const std::string& settings = "") {
  return fmt::format(
      "layer {{ type: 'InnerProduct' bottom: 'x' top: 's' inner_product_param {{ num_output: 3 }} "
      "}}"
      "layer {{ name: 'it' type: '{}' bottom: ['s', 'label'] top: 'y' {} }}",
      type, settings);
}

TEST_CASE("a batch may be split into micro-batches if its samples are independent", "[layers]") {
  const std::string layers = GENERATE(
      layer("Dropout"), layer("MVN"), layer("Softmax"), layer("Normalize"), layer("Upsample"),
      layer("SoftArgmax"), layer("PriorBox", "bottom: 'x' prior_box_param { min_size: 1 }"),
      layer("Permute", "permute_param { order: [0, 2] }"),
      layer("BatchNorm", "batch_norm_param { use_global_stats: true }"),
      layer("Reshape", "reshape_param { shape { dim: [-1, 2] } }"),
      layer("Scale", "bottom: 'label' scale_param { axis: 0 }"), scored("SoftmaxWithLoss"),
      scored("SoftmaxWithLoss", "loss_param { ignore_label: 2 normalization: FULL }"),
      scored("HingeLoss", "loss_weight: 0.5"), scored("Accuracy"));
  CAPTURE(layers);
  CHECK(obstacle_of(layers).empty());
}

TEST_CASE("whatever would give micro-batches another result is named", "[layers]") {
  const std::string couples = "layer \"it\" combines different samples";
  const auto [layers, obstacle] = GENERATE_COPY(table<std::string, std::string>({
      {layer("BatchNorm"), couples},
      {layer("Softmax", "softmax_param { axis: 0 }"), couples},
      {layer("Concat", "bottom: 'x' concat_param { axis: 0 }"), couples},
      {layer("Tile", "tile_param { axis: 0 tiles: 2 }"), couples},
      {layer("Permute", "permute_param { order: 1 }"), couples},
      {layer("Reduction"), couples},
      {layer("BatchReindex", "bottom: 'label'"), couples},
      {layer("Reshape", "reshape_param { shape { dim: [2, -1] } }"), "hard-codes the batch size"},
      {layer("Reshape", "reshape_param { shape { dim: [6, -1] } }"), "hard-codes the batch size"},
      {scored("SoftmaxWithLoss", "loss_param { ignore_label: 2 }"), couples},
      {scored("SoftmaxWithLoss", "loss_param { normalization: NONE }"), couples},
      {scored("Accuracy", "accuracy_param { ignore_label: 2 }"), couples},
      {scored("Accuracy", "top: 'by_class'"), couples},
      {layer("ReLU", "loss_weight: 1"), "adds a value for each sample to the loss"},
      {scored("HingeLoss") + "layer { type: 'Exp' bottom: 'y' top: 'z' }", "reads a mean"},
      {layer("Scale", "scale_param { axis: 0 }"), "the shapes of its weights"},
      {layer("Reshape", "reshape_param { shape { dim: [6, 16] } }"), "hard-codes the batch size"},
      {"layer { type: 'ReLU' bottom: 'x' top: 'y' }",
       "the output \"y\" has values for each sample"},
      {"layer { type: 'DummyData' top: 'z' dummy_data_param { shape { dim: 5 } "
       "data_filler { type: 'gaussian' } } }",
       "may draw different random values"},
      {"layer { name: 'it' type: 'DummyData' top: 'z' dummy_data_param { shape { dim: [6, 2] } "
       "data_filler { type: 'xavier' variance_norm: FAN_OUT } } }",
       couples},
      {"layer { type: 'Parameter' top: 'p' parameter_param { shape { dim: [3, 2] } } }"
       "layer { name: 'it' type: 'BatchNorm' bottom: 'p' top: 'y' }",
       couples},
      {"layer { type: 'Parameter' top: 'p' parameter_param { shape { dim: 3 } } }"
       "layer { type: 'HDF5Output' bottom: ['p', 'p'] hdf5_output_param { file_name: 'f' } }",
       "HDF5Output"},
      {"debug_info: true", "debug_info"},
  }));
  CAPTURE(layers);
  CHECK_THAT(obstacle_of(layers), Catch::Contains(obstacle));
}

}  // namespace
}  // namespace learner::testing
