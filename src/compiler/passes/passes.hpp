#pragma once

#include <functional>
#include <vector>

#include "compiler/graph/graph.hpp"
#include "compiler/graph/topology.hpp"
#include "compiler/passes/target.hpp"

namespace learner::compiler {

// Merges each chain of normalise, scale, shift, add and ReLU, or any part of one, into one Affine.
// That covers BatchNorm + Scale + Eltwise + ReLU, and a bias with its ReLU. Without the add, the
// chain may end in another activation.
void fuse_affine_chains(Graph& graph);

// Folds a BatchNorm with stored statistics, and a Scale, into the filters and the bias of the
// convolution before them. The ops that do it have no gradient, so it is for nets that are not
// trained.
void fold_batch_norms(Graph& graph);

// Fuses a convolution with the bias that follows it, and with the ReLU after that.
void fuse_convolution_epilogues(Graph& graph);

// Replaces a CrossEntropy with a SoftmaxLoss if its probabilities have no other reader. Pruning
// then drops their Softmax.
void fuse_softmax_losses(Graph& graph);

// Called with a tensor's index in its list, and its gradient.
using GradientReady = std::function<void(std::size_t, TensorId)>;

// Appends the ops for the gradients of the graph's objective, times its `loss_scale` if it has one.
// `ready` is called as soon as a variable's gradient is complete, so that what it emits runs early;
// it is not called for a variable on which the objective does not depend. `seen` is the same for
// those of the `watched` tensors whose gradients the variables need.
void differentiate(Graph& graph, const std::vector<TensorId>& variables, const GradientReady& ready,
                   const std::vector<TensorId>& watched, const GradientReady& seen);

// Removes the nodes and optional outputs that lead to no write outside the arena.
void prune(Graph& graph);

// The gradient of a weight that is used many times, as at each step of an LSTM, is a sum of thin
// matmuls. This stacks their operands to make one matmul.
void stack_matmuls(Graph& graph);

// Where an Accumulate would only copy a tensor that nothing else reads, makes the tensor's producer
// write to the destination instead. Without iter_size, no gradient is copied.
void elide_accumulations(Graph& graph);

// An Affine with a ReLU keeps the order of a channel's values, or reverses it if its scale is
// negative. So a max pooling after it can choose first, and the Affine and the first op of its
// gradient then work on the chosen values alone. This runs on a differentiated graph.
void pool_before_affines(Graph& graph);

// Where the output of an Affine or of an LSTM's cell gets two gradients, makes its first backward
// op add them. Where a Repeat or a LayerNorm's gradient is one term of a sum, as global pooling's
// gradient is, makes it add the other.
void fuse_gradient_sums(Graph& graph);

// Makes each Affine with a ReLU keep one bit per value for the backward pass, which then does not
// read y, and stores the gradient before the ReLU only if a residual path needs it.
void store_relu_signs(Graph& graph);

// Puts each part of a Concat, and of its gradient, inside the joined tensor, so that nothing copies
// it. That needs all the ops that touch the part to take rows with a stride.
void join_in_place(Graph& graph);

// Gives every convolution and matmul operands of the target's narrow type. The activations and
// gradients that lead to them or come from them are stored in that type too, wherever all their ops
// allow it. Weights, their gradients, statistics and losses stay in fp32, and are converted where a
// convolution or a matmul uses them.
void use_mixed_precision(Graph& graph, const Target& target);

// The start of the weights region: first the trained parameters, and then everything else that a
// step changes.
struct ChangingWeights {
  std::size_t learned_bytes = 0, bytes = 0;
};

struct Hoisted {
  // These run before the first step, and whenever the weights are changed from outside.
  std::vector<Node> nodes;
  // The learned weights' narrow copy, which the update must keep current. None if nothing reads it.
  TensorId narrow_copy = TensorId::none;
};

// Hoists out of a pass whatever depends only on frozen weights, the packing of such filters, and
// the narrow copies of the learned weights. Their results move to the derived region.
Hoisted hoist_from_passes(Graph& graph, const ChangingWeights& changing, const Target& target);

// The passes that make several ranks compute the same step as one rank with all their samples.

// Runs before all other passes. It replaces each OverRanks that needs no other rank. With
// synchronised BatchNorm it also weighs the running sums, as if one rank took all of BatchNorm's
// groups in turn.
void scale_for_ranks(Graph& graph, const DataParallelConfig& parallel);

// Runs on a differentiated graph. It sums the remaining OverRanks over the ranks. With synchronised
// BatchNorm, it makes each BatchNorm use the samples of all ranks in its group.
void join_ranks(Graph& graph, const DataParallelConfig& parallel, const Target& target);

// Factor exchange. An InnerProduct's weight gradient is one matmul, whose two operands (its
// factors) have a row for each sample. Where the factors are smaller than the gradient, the ranks
// gather them, and each rank computes the summed gradient itself at the end of the pass.
//
// This applies only to a matmul that is written straight to the exchange region, which rules out
// shared weights and iter_size. Returns the offsets of those gradients, which must not be summed
// again.
std::vector<std::size_t> exchange_factors(Graph& graph, const DataParallelConfig& parallel,
                                          const Target& target);

// Bytes of the exchange region that are summed over the ranks, and that are never split between
// buckets.
struct Summand {
  std::size_t begin, end;
  bool rounds_between_hosts;
};

// Joins neighbouring summands into buckets, and sums each bucket on the communication stream as
// soon as its last value is written. The summands are in ascending order. Unless the exchange
// `overlaps` with compute, all buckets have the largest size.
void exchange_in_buckets(Graph& graph, const std::vector<Summand>& summands, bool overlaps);

// The hierarchical all-reduce. Replaces each Collective with this rank's messages and sums, so that
// a value crosses each slow link as rarely as possible.
//
// An all-reduce is a reduce-scatter within the host, then across the hosts of a rack, then across
// racks, and all-gathers in the reverse order (BlueConnect; Cho et al., SysML 2019). With H hosts,
// each sends 2 (H - 1) / H times the buffer, however many ranks it has. Along one dimension every
// rank sends straight to every other, so a sum is rounded once for each dimension, and has one
// owner.
void lower_collectives_hierarchically(Graph& graph, const DataParallelConfig& parallel,
                                      const Target& target);

}  // namespace learner::compiler
