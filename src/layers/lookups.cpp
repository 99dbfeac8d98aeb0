// Layers whose bottom holds indices.

#include "layers/layer.hpp"
#include "ops/affine.hpp"
#include "ops/lookup.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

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
  layer.treats_samples(Net::Samples::coupled);
  layer.add_top(entries_at(layer, layer.bottom(0), layer.bottom(1), "this rank's batch"));
}

const RegisterLayer kEmbed({.name = "Embed", .emit = embed_layer});
const RegisterLayer kBatchReindex({.name = "BatchReindex",
                                   .emit = batch_reindex_layer,
                                   .bottoms = {2, 2}});

}  // namespace
}  // namespace learner
