// The backward passes of a LiveNet. A plan keeps no activations after it has run, so each repeats
// the forward pass that its layers last took part in.

#include <glog/logging.h>

#include <algorithm>
#include <functional>

#include "api/deferred.hpp"
#include "api/live_net.hpp"
#include "api/passes.hpp"

namespace learner::api {
namespace {

void add_seed(engine::TopValues& seeds, caffe::TopId top, caffe::Blob seed) {
  std::shared_ptr<const caffe::Blob>& sum = seeds[top];
  if (sum) std::ranges::transform(seed.values, sum->values, seed.values.begin(), std::plus());
  sum = std::make_shared<const caffe::Blob>(std::move(seed));
}

}  // namespace

void LiveNet::backward(std::size_t first, std::size_t last, const Blobs& wanted) {
  const Busy busy(*this);
  model_.context->call([&] {
    const bool is_idle = !table_.has_backward();
    LOG_IF(WARNING, is_idle && !std::exchange(has_warned_, true)) << fmt::format(
        "{}: backward computes nothing, because no loss depends on a parameter that learns; add "
        "`force_backward: true` to the net",
        spec_.origin.where());
    if (is_idle) return;
    const auto pass_of = [&](std::size_t layer) { return passes_[table_.layers[layer].index]; };
    for (std::size_t end = last + 1; end > first;) {
      std::size_t start = end - 1;
      while (start > first && pass_of(start - 1) == pass_of(end - 1)) --start;
      const auto pass =
          pass_of(start) ? with_edits(pass_of(start), start, end - 1) : assume_pass(start, end - 1);
      run_backward({pass, start, end - 1, read_seeds(start, end - 1)}, wanted);
      end = start;
    }
  });
}

// The layers read what their bottoms hold.
std::shared_ptr<const engine::Pass> LiveNet::assume_pass(std::size_t first, std::size_t last) {
  std::tie(first, last) = own_range(first, last);
  first = std::min(first, last);
  engine::TopValues inputs = inputs_of(first, last);
  for (const NetTable::Layer& layer : table_.layers) {
    if (layer.index < first || layer.index > last || !layer.bottoms.empty() ||
        !replica_.model.nets[index_].net.layers[layer.index].parameters.empty())
      continue;
    for (const NetTable::Use& top : layer.tops) inputs[top.values] = blobs_[top.blob]->data->copy();
  }
  replica_.parameters.push();
  caffe::NetRequest request = request_for_range(replica_, index_, first, last, inputs);
  request.lists_outputs = false;
  return engine_net().assume_pass(std::move(request), std::move(inputs));
}

// The bottoms of those layers that no longer hold what the pass has read. Only a blob's last values
// count, because layers that work in place have overwritten the others.
engine::TopValues LiveNet::edited_bottoms(const engine::Pass& pass, std::size_t first,
                                          std::size_t last) {
  const std::map<std::size_t, caffe::TopId> written = written_by(pass.request);
  engine::TopValues edited;
  for (std::size_t layer = first; layer <= last; ++layer) {
    if (table_.layers[layer].is_split || !table_.layers[layer].needs_backward) continue;
    for (const NetTable::Use& bottom : table_.layers[layer].bottoms) {
      const std::size_t blob = table_.blobs[bottom.blob].source;
      caffe::LiveArray& array = *blobs_[blob]->data;
      const caffe::NetGraph::Top& read = *pass.plan->net.top(bottom.values);
      if (element_count(array.shape()) != element_count(read.shape)) {
        fail(
            "the blob \"{}\" has shape {}, but had {} in the last forward pass; run that again "
            "first",
            read.name, to_string(array.shape()), to_string(read.shape));
      }
      if (table_.blobs[blob].last_top != bottom.values) continue;
      const auto given = pass.values.find(bottom.values);
      const bool is_edited =
          given != pass.values.end() && !written.contains(blob)
              ? !std::ranges::equal(std::as_bytes(array.values()),
                                    std::as_bytes(std::span(given->second->values)))
              : array.is_edited() || passes_[bottom.values.layer].get() != &pass;
      if (!is_edited) continue;
      const std::span<const float> values = array.values();
      edited[bottom.values] = std::make_shared<const caffe::Blob>(
          caffe::Blob{read.shape, {values.begin(), values.end()}});
    }
  }
  return edited;
}

bool LiveNet::has_edited_parameters(const engine::Pass& pass, std::size_t first, std::size_t last) {
  bool is_edited = false;
  for (std::size_t layer = first; layer <= last; ++layer) {
    const caffe::NetGraph::Layer& own = own_layer(layer);
    if (table_.layers[layer].is_split || own.host) continue;
    for (std::size_t i = own.spec.type().statistics; i < own.parameters.size(); ++i) {
      replica_.parameters.push(own.parameters[i]);
      is_edited = is_edited || replica_.state.has_changed(*pass.weights, own.parameters[i]);
    }
  }
  return is_edited;
}

// As in Caffe, each layer takes its bottoms and parameters as they are now. An edit must not spread
// to the later blobs when the pass is repeated, so all are pinned.
std::shared_ptr<const engine::Pass> LiveNet::with_edits(std::shared_ptr<const engine::Pass> pass,
                                                        std::size_t first, std::size_t last) {
  const engine::TopValues edited = edited_bottoms(*pass, first, last);
  const bool has_new_weights = has_edited_parameters(*pass, first, last);
  if (edited.empty() && !has_new_weights) return pass;
  engine::Pass changed = *pass;
  for (std::size_t layer = first; layer <= last; ++layer) {
    for (const NetTable::Use& bottom : table_.layers[layer].bottoms) {
      const caffe::TopId top = bottom.values;
      if (!pass->request.runs(top.layer) || spec_.layers[top.layer].type().make_host != nullptr)
        continue;
      if (!spec_.layers[top.layer].param.bottom().empty()) {
        changed.request.pinned.insert(top);
      } else if (edited.contains(top)) {
        changed.request.inputs[top] = edited.at(top)->shape;
      }
    }
  }
  const std::vector<caffe::TopId> tops(changed.request.pinned.begin(),
                                       changed.request.pinned.end());
  if (!tops.empty()) {
    std::vector<caffe::Blob> values = fetch_values(*pass, tops);
    for (std::size_t i = 0; i < tops.size(); ++i)
      changed.values[tops[i]] = std::make_shared<const caffe::Blob>(std::move(values[i]));
  }
  for (const auto& [top, values] : edited) changed.values[top] = values;
  if (has_new_weights) changed.weights = replica_.state.hold_weights();
  return std::make_shared<const engine::Pass>(std::move(changed));
}

// After layers that work in place, a blob has the gradient of its earliest values.
std::map<std::size_t, LiveNet::Site> LiveNet::sites_of(std::size_t first, std::size_t last) const {
  std::map<std::size_t, Site> sites;
  for (std::size_t layer = first; layer <= last; ++layer) {
    const std::vector<NetTable::Use>& bottoms = table_.layers[layer].bottoms;
    for (std::size_t i = 0; i < bottoms.size(); ++i) {
      if (bottoms[i].propagates) sites.try_emplace(bottoms[i].blob, layer, i);
    }
  }
  return sites;
}

// Backward starts from the gradients that none of its layers overwrites.
std::vector<NetTable::Use> LiveNet::seeded_tops(std::size_t first, std::size_t last) const {
  std::vector<NetTable::Use> tops;
  for (std::size_t layer = first; layer <= last; ++layer) {
    if (!table_.layers[layer].needs_backward || own_layer(layer).metric) continue;
    for (const NetTable::Use& top : table_.layers[layer].tops) {
      const bool is_called = host(layer) != nullptr;  // Even for a gradient of zeros.
      const bool is_zero =
          blobs_[top.blob]->diff->is_blank() && table_.blobs[top.blob].loss_weight == 0;
      if (top.differentiated_by.value_or(SIZE_MAX) > last && (is_called || !is_zero))
        tops.push_back(top);
    }
  }
  return tops;
}

engine::TopValues LiveNet::read_seeds(std::size_t first, std::size_t last) {
  engine::TopValues seeds;
  for (const NetTable::Use& top : seeded_tops(first, last))
    add_seed(seeds, top.values, *blobs_[top.blob]->diff->copy());
  return seeds;
}

engine::TopValues LiveNet::seeds() {
  const std::size_t last = table_.layers.size() - 1;
  const bool is_edited = std::ranges::any_of(seeded_tops(0, last), [&](const NetTable::Use& top) {
    const std::span<const float> diff = blobs_[top.blob]->diff->values();
    return std::ranges::count(diff, table_.blobs[top.blob].loss_weight) != std::ssize(diff);
  });
  return step_seeds_ = is_edited ? read_seeds(0, last) : engine::TopValues();
}

caffe::NetRequest LiveNet::request_for(const Backward& backward,
                                       const std::vector<Site>& sites) const {
  caffe::NetRequest request = backward.pass->request;
  const auto [first, last] = own_range(backward.first, backward.last);
  request.first_differentiated = first;
  request.replaces_loss_weights = backward.replaces_loss_weights;
  engine::bypass_host_layers(spec_, *backward.pass, request, first);
  for (std::size_t layer = last + 1; layer < request.layers.size(); ++layer)
    request.layers[layer] = false;
  for (const auto& [top, seed] : backward.seeds) request.given_gradients.push_back(top);
  for (const auto& [position, bottom] : sites) {
    const NetTable::Layer& layer = table_.layers[position];
    if (layer.is_split) {
      request.fetched_gradients.push_back(layer.bottoms[bottom].values);
    } else {
      request.fetched_bottom_gradients.push_back({layer.index, static_cast<int>(bottom)});
    }
  }
  return request;
}

// Returns the gradients of the sites in their order, and then those of the parameters.
std::vector<caffe::Blob> LiveNet::fetch_gradients(const Backward& backward,
                                                  const caffe::NetRequest& request,
                                                  const std::vector<Site>& sites) {
  std::vector<caffe::Blob> fetched =
      engine_net().repeat(*backward.pass, request, backward.seeds).fetched;
  auto of_tops = fetched.begin();
  auto others = of_tops + std::ssize(request.fetched_gradients);
  std::vector<caffe::Blob> ordered;
  ordered.reserve(fetched.size());
  for (const Site& site : sites)
    ordered.push_back(std::move(*(table_.layers[site.first].is_split ? of_tops : others)++));
  std::move(others, fetched.end(), std::back_inserter(ordered));
  return ordered;
}

void LiveNet::run_backward(const Backward& backward, const Blobs& wanted) {
  std::map<std::size_t, Site> sites = sites_of(backward.first, backward.last);
  std::vector<std::size_t> fetched_blobs;
  std::vector<Site> fetched_sites;
  for (const auto& [blob, site] : sites) {
    if (!wanted.contains(blob) && !blobs_[blob]->diff->is_wanted()) continue;
    fetched_blobs.push_back(blob);
    fetched_sites.push_back(site);
  }
  // A host layer computes the gradients that are asked for, and adds to its parameters' itself.
  std::map<compiler::ParameterId, bool> is_added_here;
  const bool is_forced = spec_.settings.force_backward();
  for (std::size_t layer = backward.first; layer <= backward.last; ++layer) {
    const NetTable::Layer& listed = table_.layers[layer];
    if (listed.is_split || !listed.needs_backward) continue;
    for (std::size_t i = 0; host(layer) != nullptr && i < listed.bottoms.size(); ++i) {
      if (listed.bottoms[i].propagates && std::ranges::count(fetched_sites, Site(layer, i)) == 0)
        fetched_sites.emplace_back(layer, i);
    }
    const caffe::NetGraph::Layer& own = own_layer(layer);
    for (std::size_t i = own.spec.type().statistics; i < own.parameters.size(); ++i) {
      if (is_forced || replica_.model.table.parameters[own.parameters[i]].rate_multiplier != 0)
        is_added_here[own.parameters[i]] = !own.host;
    }
  }

  caffe::NetRequest request = request_for(backward, fetched_sites);
  for (const auto& entry : is_added_here)
    request.fetched_parameter_gradients.push_back(entry.first);
  if (!fetched_sites.empty() || !is_added_here.empty()) {
    const std::vector<caffe::Blob> fetched = fetch_gradients(backward, request, fetched_sites);
    for (std::size_t i = 0; i < fetched_blobs.size(); ++i) {
      blobs_[fetched_blobs[i]]->diff->assign(fetched[i]);
      sites.erase(fetched_blobs[i]);
    }
    auto gradient = fetched.begin() + std::ssize(fetched_sites);
    for (const auto& [id, is_added] : is_added_here) {
      const std::span<float> sum = replica_.parameters.blob(id)->diff->values();
      if (is_added) std::ranges::transform(sum, gradient->values, sum.begin(), std::plus());
      ++gradient;
    }
  }
  defer_gradients(backward, sites);
}

// A host layer must not run twice, so the gradients that it has given its bottoms become seeds.
void LiveNet::defer_gradients(Backward backward, std::map<std::size_t, Site> sites) {
  for (std::size_t layer = backward.first; layer <= backward.last; ++layer) {
    const std::vector<NetTable::Use>& bottoms = table_.layers[layer].bottoms;
    for (std::size_t i = 0; host(layer) != nullptr && i < bottoms.size(); ++i) {
      if (!bottoms[i].propagates) continue;
      const caffe::Blob gradient = *host(layer)->bottoms[i]->diff->copy();
      add_seed(backward.seeds, bottoms[i].values, gradient);
      if (const auto site = sites.find(bottoms[i].blob);
          site != sites.end() && site->second == Site(layer, i)) {
        blobs_[bottoms[i].blob]->diff->assign(gradient);
        sites.erase(site);
      }
    }
  }
  std::vector<std::shared_ptr<caffe::LiveArray>> arrays;
  std::vector<Site> all;
  for (const auto& [blob, site] : sites) {
    arrays.push_back(blobs_[blob]->diff);
    all.push_back(site);
  }
  defer_together(*model_.context, arrays, [this, backward, all](const auto& numbers) {
    std::vector<Site> chosen;
    chosen.reserve(numbers.size());
    for (const std::size_t number : numbers) chosen.push_back(all[number]);
    caffe::NetRequest request = request_for(backward, chosen);
    engine::bypass_host_layers(spec_, *backward.pass, request);
    return fetch_gradients(backward, request, chosen);
  });
}

}  // namespace learner::api
