#include "ops/convert_pixels.hpp"

#include "graph/graph.hpp"

namespace learner::ops {
namespace {

std::vector<float> mean_table(const PixelMean& mean, const ConvertPixels::Form& form) {
  std::vector<float> table;
  if (form.mean_height == 0) {
    for (Index x = 0; x < form.width; ++x) {
      table.insert(table.end(), mean.values.begin(), mean.values.end());
    }
    return table;
  }
  for (const bool mirrored : {false, true}) {
    for (Index y = 0; y < form.mean_height; ++y) {
      for (Index x = 0; x < form.mean_width; ++x) {
        const Index source_x = mirrored ? form.mean_width - 1 - x : x;
        for (Index c = 0; c < form.channels; ++c) {
          table.push_back(mean.values[(c * form.mean_height + y) * form.mean_width + source_x]);
        }
      }
    }
  }
  return table;
}

}  // namespace

TensorId convert_pixels(Graph& graph, TensorId pixels, TensorId windows, const PixelMean& mean,
                        float scale) {
  const Shape& shape = graph[pixels].shape;
  const bool is_image = mean.shape.size() == 3;
  const ConvertPixels::Form form{.rows = shape[0] * shape[2],
                                 .height = shape[2],
                                 .width = shape[3],
                                 .channels = shape[1],
                                 .mean_height = is_image ? mean.shape[1] : 0,
                                 .mean_width = is_image ? mean.shape[2] : 0,
                                 .scale = scale};
  const std::vector<float> table = mean_table(mean, form);
  const TensorId y = graph.add_tensor(shape, Layout::channels_last);
  graph.emit(ConvertPixels(form), {pixels, windows, graph.add_constant({std::ssize(table)}, table)},
             {y});
  return y;
}

OpTraits ConvertPixels::traits() const { return {.name = "ConvertPixels"}; }

}  // namespace learner::ops
