#include "format/upgrade.hpp"

#include "format/solver_spec.hpp"
#include "format/v1_layers.hpp"

namespace learner {

caffe::NetParameter upgraded_net(const NetFile& file) {
  const caffe::NetParameter& old = file.param;
  if (!old.layers().empty() && !old.layer().empty())
    file.origin.fail("layers", "the net has both `layer` and the older `layers`; keep one kind");
  caffe::NetParameter net = old;
  net.clear_layer();
  net.clear_layers();
  net.clear_input();
  net.clear_input_dim();
  net.clear_input_shape();
  if (!old.input().empty() && old.input_shape_size() + old.input_dim_size() > 0)
    *net.add_layer() = input_layer(file).param;
  net.mutable_layer()->MergeFrom(old.layer());
  for (int i = 0; i < old.layers_size(); ++i) {
    if (old.layers(i).has_layer())
      file.origin.fail("", "it is a V0 net; convert it with BVLC Caffe's own tool");
    *net.add_layer() = from_v1(old.layers(i), file.origin.child(indexed("layers", i))).param;
  }
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    move_old_transform_fields(layer);
    if (layer.type() != "BatchNorm" || layer.param_size() != 3) continue;
    for (caffe::ParamSpec& statistic : *layer.mutable_param()) {
      statistic.set_lr_mult(0);
      statistic.set_decay_mult(0);
    }
  }
  return net;
}

caffe::SolverParameter upgraded_solver(caffe::SolverParameter solver, const Origin& origin) {
  if (!solver.has_solver_type()) return solver;
  if (solver.has_type()) origin.fail("solver_type", "give type or solver_type, not both");
  solver.set_type(std::string(kSolverTypes.at(solver.solver_type())));
  solver.clear_solver_type();
  return solver;
}

}  // namespace learner
