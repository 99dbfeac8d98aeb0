#include "train/metrics.hpp"

namespace learner {

void add_metrics(World& world, const Net& net, const Recordings& all,
                 std::vector<OutputValues>& outputs) {
  for (const Net::Layer& layer : net.layers) {
    if (!layer.metric) continue;
    const caffe::LayerParameter& param = layer.spec.param;
    std::vector<double> figures;
    if (world.is_root()) {
      figures = with_context(layer.spec.where(), [&] {
        return layer.metric->compute(
            std::span(all).subspan(layer.first_recording, layer.recordings));
      });
    }
    figures.resize(param.top_size());
    world.sum(figures);
    for (int i = 0; i < param.top_size(); ++i) outputs.push_back({param.top(i), 0, {figures[i]}});
  }
}

}  // namespace learner
