#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/lookup.hpp"

namespace learner::caffe {
namespace {

void inner_product_layer(Layer& layer) {
  const caffe::InnerProductParameter& param = layer.param().inner_product_param();
  Graph& graph = layer.graph();
  const Index outputs = param.num_output();
  if (outputs == 0) Layer::fail("inner_product_param.num_output", "it needs a num_output above 0");
  Shape shape = layer.shape(0);
  const std::size_t axis = layer.axis("inner_product_param.axis", param.axis());
  const Index inputs = element_count(shape, axis, shape.size());

  const TensorId weights =
      layer.weights(param.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs},
                    param.weight_filler(), "inner_product_param.weight_filler");
  const TensorId x = ops::reshape(graph, layer.bottom(0), {element_count(shape, 0, axis), inputs});
  TensorId y = ops::matmul(graph, x, false, weights, !param.transpose());
  if (param.bias_term()) {
    const TensorId bias =
        layer.weights({outputs}, param.bias_filler(), "inner_product_param.bias_filler");
    y = ops::affine(graph, y, {.shift = bias});
  }
  shape.resize(axis);
  shape.push_back(outputs);
  layer.add_top(ops::reshape(graph, y, shape));
}

const RegisterLayer kInnerProduct({.name = "InnerProduct",
                                   .emit = inner_product_layer,
                                   .has_matrix = true});

// Layers whose bottom holds indices.

TensorId entries_at(const Layer& layer, TensorId table, TensorId indices, std::string_view what) {
  Graph& graph = layer.graph();
  const Index count = graph[table].shape[0];
  return ops::look_up(
      graph, table,
      ops::check_indices(graph, indices, count, std::nullopt, layer.spec().where() + ": the index",
                         fmt::format("is outside {}, 0 to {}", what, count - 1)));
}

void embed_layer(Layer& layer) {
  const caffe::EmbedParameter& param = layer.param().embed_param();
  if (param.num_output() == 0 || param.input_dim() == 0)
    Layer::fail("embed_param", "it needs a num_output and an input_dim above 0");
  const TensorId table = layer.weights({param.input_dim(), param.num_output()},
                                       param.weight_filler(), "embed_param.weight_filler");
  TensorId y = entries_at(layer, table, layer.bottom(0), "its input_dim");
  if (param.bias_term()) {
    const TensorId bias =
        layer.weights({param.num_output()}, param.bias_filler(), "embed_param.bias_filler");
    y = ops::affine(layer.graph(), y, {.shift = bias});
  }
  Shape shape = layer.shape(0);
  shape.push_back(param.num_output());
  layer.add_top(ops::reshape(layer.graph(), y, shape));
}

void batch_reindex_layer(Layer& layer) {
  if (layer.shape(0).empty() || layer.shape(1).size() != 1) {
    fail("its bottoms have shapes {} and {}, but it takes a batch and a list of indices",
         to_string(layer.shape(0)), to_string(layer.shape(1)));
  }
  layer.treats_samples(NetGraph::SampleUse::coupled);
  layer.add_top(entries_at(layer, layer.bottom(0), layer.bottom(1), "this rank's batch"));
}

const RegisterLayer kEmbed(
    {.name = "Embed", .emit = embed_layer, .embeds_words = true, .has_matrix = true});
const RegisterLayer kBatchReindex({.name = "BatchReindex",
                                   .emit = batch_reindex_layer,
                                   .bottoms = {2, 2}});

}  // namespace
}  // namespace learner::caffe
