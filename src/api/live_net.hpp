#pragma once

#include <set>

#include "api/loaded_model.hpp"
#include "api/net_table.hpp"
#include "caffe/layers/host_layer.hpp"
#include "engine/net.hpp"

namespace learner::api {

// A net as Caffe shows it to scripts: each pass overwrites blobs, which can be read and written at
// any time. A pass really fetches only the blobs that are wanted, so that its plan stays fused. The
// others are deferred, and the first look at one repeats the pass.
//
// Layers and blobs are numbered as in the table. Ranges of layers include both ends.
class LiveNet : Immovable {
 public:
  using Blobs = std::set<std::size_t>;

  // Runs net `index` of the model. With `steps`, it reads on from the batches of a solver's steps.
  LiveNet(LoadedModel model, std::size_t index, engine::Net* steps = nullptr);
  ~LiveNet();

  const LoadedModel& model() const { return model_; }
  const NetTable& table() const { return table_; }
  const std::shared_ptr<caffe::LiveBlob>& blob(std::size_t number) const { return blobs_[number]; }
  caffe::LiveBlobs parameters(std::size_t layer) const;
  // Null for most layers.
  caffe::HostLayer* host(std::size_t layer) const;

  // Keeps the blobs of that number at the shape of their values.
  void reshape_blob(std::size_t number, const Shape& shape);
  // Gives all blobs the shapes that follow from those of the inputs.
  void reshape();

  // Both fetch the `wanted` blobs at once. The first returns the loss.
  double forward(std::size_t first, std::size_t last, const Blobs& wanted);
  void backward(std::size_t first, std::size_t last, const Blobs& wanted);
  void clear_parameter_gradients();

  // Each rank that calls it reads the file itself.
  void load_weights(const Path& file);
  // From now on, layers with the names of the other net's have that net's parameters.
  void share_with(const LiveNet& other);

  // For a solver, whose own passes read this net's inputs and leave their blobs in it.

  engine::TopValues inputs() { return inputs_of(0, spec_.layers.size() - 1); }
  // The gradients that a step starts from. They are empty while those are the loss weights.
  engine::TopValues seeds();
  // Lets go of the last passes, whose blobs are about to be overwritten.
  void forget_passes();
  void show_pass(const std::shared_ptr<const engine::Pass>& pass,
                 const std::vector<backend::OutputValues>& outputs, bool is_step);
  void show_metrics(const caffe::NetGraph& net, const backend::Recordings& recordings);

  // Throws while a call of the net or its solver is under way, as from a Python layer.
  class Busy : Immovable {
   public:
    explicit Busy(LiveNet& net);
    ~Busy() { net_.is_busy_ = false; }

   private:
    LiveNet& net_;
  };

 private:
  // Where backward leaves the gradient of a blob: a layer of the table, and one of its bottoms.
  using Site = std::pair<std::size_t, std::size_t>;
  // The gradients that a backward pass through layers of one forward pass starts from.
  struct Backward {
    std::shared_ptr<const engine::Pass> pass;
    std::size_t first, last;
    engine::TopValues seeds;
    bool replaces_loss_weights = true;
  };

  engine::Net& engine_net();
  const caffe::NetGraph::Layer& own_layer(std::size_t layer) const;
  // The net's own layers among those of the table. The range may be empty.
  std::pair<std::size_t, std::size_t> own_range(std::size_t first, std::size_t last) const;
  engine::TopValues inputs_of(std::size_t first, std::size_t last);
  void take_shapes(const caffe::NetGraph& net);

  // The blobs that a pass for that request changes, each with the top that it has last.
  std::map<std::size_t, caffe::TopId> written_by(const caffe::NetRequest& request) const;
  void note_pass(const std::shared_ptr<const engine::Pass>& pass);
  void assign(std::size_t blob, caffe::TopId top, const caffe::Blob& values);
  void defer_values(const std::shared_ptr<const engine::Pass>& pass,
                    const std::map<std::size_t, caffe::TopId>& written);
  std::vector<caffe::Blob> fetch_values(const engine::Pass& pass,
                                        const std::vector<caffe::TopId>& tops);
  void finish_forward(const caffe::NetRequest& request, const engine::PassResult& result);

  std::shared_ptr<const engine::Pass> assume_pass(std::size_t first, std::size_t last);
  engine::TopValues edited_bottoms(const engine::Pass& pass, std::size_t first, std::size_t last);
  bool has_edited_parameters(const engine::Pass& pass, std::size_t first, std::size_t last);
  std::shared_ptr<const engine::Pass> with_edits(std::shared_ptr<const engine::Pass> pass,
                                                 std::size_t first, std::size_t last);
  std::vector<NetTable::Use> seeded_tops(std::size_t first, std::size_t last) const;
  std::map<std::size_t, Site> sites_of(std::size_t first, std::size_t last) const;
  engine::TopValues read_seeds(std::size_t first, std::size_t last);
  caffe::NetRequest request_for(const Backward& backward, const std::vector<Site>& sites) const;
  std::vector<caffe::Blob> fetch_gradients(const Backward& backward,
                                           const caffe::NetRequest& request,
                                           const std::vector<Site>& sites);
  void defer_gradients(Backward backward, std::map<std::size_t, Site> sites);
  void run_backward(const Backward& backward, const Blobs& wanted);

  const LoadedModel model_;
  engine::Replica& replica_ = *model_.replica;
  const std::size_t index_;
  const caffe::NetSpec& spec_ = replica_.model.specs[index_];
  const NetTable table_{replica_.model, index_};
  engine::Net* net_;
  std::optional<engine::Net> own_net_;
  caffe::LiveBlobs blobs_;
  std::vector<std::vector<std::size_t>> aliases_;  // For each blob, the Splits' tops that have it.
  std::vector<std::shared_ptr<const engine::Pass>> passes_;  // The last of each of the own layers.
  engine::TopValues step_seeds_;
  std::size_t last_end_ = SIZE_MAX;                          // Of the own layers that ran last.
  std::optional<std::map<caffe::TopId, Shape>> shaped_for_;  // The inputs of the last `reshape`.
  bool is_busy_ = false, has_warned_ = false;
};

}  // namespace learner::api
