#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/ops/collectives.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

// Pieces are cut where they stay aligned, in bf16 too.
constexpr Index kGrain = 64;
// A longer buffer is summed in chunks, which bounds the memory for received data.
constexpr Index kMostChunkValues = Index{8} << 20;

// Values of a collective's buffer.
struct Span {
  Index count() const { return end - begin; }

  Index begin, end;
};

// No piece is longer than the first, so rank 0's plan shows the most that any rank sends.
Span piece_of(Span whole, Index index, Index pieces) {
  const Index grains = divide_up(whole.count(), kGrain);
  const auto cut = [&](Index i) {
    return std::min(whole.end, whole.begin + divide_up(grains * i, pieces) * kGrain);
  };
  return {cut(index), cut(index + 1)};
}

// Ranks that divide a span between them, in order.
struct Group {
  Span piece(std::size_t member) const {
    return piece_of(span, static_cast<Index>(member), std::ssize(ranks));
  }

  Span span;
  std::vector<int> ranks;
  std::size_t own;
};

// Memory that holds a span: the buffer itself, or a copy of some of it in bf16.
struct Holder {
  TensorId tensor;
  Index origin;
};

// Emits one collective on one stream. Its working memory starts at `work`, and is free again when
// the next collective of that stream starts.
class Lowering {
 public:
  Lowering(Graph& graph, const DataParallelConfig& parallel, const Target& target, const Node& node,
           std::size_t work)
      : graph_(graph),
        topology_(parallel.topology),
        rank_(parallel.rank),
        host_(topology_.host_of(rank_)),
        stream_(node.stream),
        rounds_(node.as<ops::Collective>()->rounds_between_hosts),
        adds_within_host_(target.adds_within_host),
        buffer_{node.outputs[0], 0},
        work_(work) {}

  void all_reduce() {
    const Index count = graph_[buffer_.tensor].count();
    const std::vector<int>& neighbours = topology_.ranks_on(host_);
    const std::size_t own = std::ranges::find(neighbours, rank_) - neighbours.begin();
    const Index chunks = divide_up(count, kMostChunkValues);
    for (Index i = 0; i < chunks; ++i) {
      const Group host{piece_of({0, count}, i, chunks), neighbours, own};
      adds_within_host_ ? reduce_scatter_in_place(host) : reduce_scatter(host, buffer_, work_);
      for (const Span lane : lanes_of(host)) sum_across_hosts(host.span, lane);
      gather_pieces(host, buffer_);
    }
  }

  // Outermost dimension first, while there is least to send.
  void all_gather() {
    const Span whole{0, graph_[buffer_.tensor].count()};
    const Index each = whole.count() / topology_.ranks();
    const Holder wire = rounds_ ? rounded_copy(whole) : buffer_;
    convert({rank_ * each, (rank_ + 1) * each}, buffer_, wire);
    for (int dimension = topology_.dimensions(); dimension-- > 0;) {
      Routes routes;
      for (int source = 0; source < topology_.ranks(); ++source) {
        relay(source, dimension, message(0, wire, whole, {source * each, (source + 1) * each}),
              routes);
      }
      transfer(std::move(routes), wire.tensor, wire.tensor);
    }
    convert(whole, wire, buffer_);
  }

 private:
  // Hosts with different numbers of ranks cut a chunk differently. A lane is a part of this rank's
  // piece that has one owner on every host; with equal hosts, the piece is one lane.
  std::vector<Span> lanes_of(const Group& host) const {
    const Span own = host.piece(host.own);
    std::set<Index> sizes;
    for (int other = 0; other < topology_.hosts(); ++other) {
      sizes.insert(std::ssize(topology_.ranks_on(other)));
    }
    std::set<Index> ends;
    for (const Index size : sizes) {
      for (Index i = 0; i < size; ++i) {
        ends.insert(std::clamp(piece_of(host.span, i, size).end, own.begin, own.end));
      }
    }
    std::vector<Span> lanes;
    Index begin = own.begin;
    for (const Index end : ends) {
      if (end > begin) lanes.push_back({std::exchange(begin, end), end});
    }
    return lanes;
  }

  int owner_on(int host, Span chunk, Span lane) const {
    const std::vector<int>& ranks = topology_.ranks_on(host);
    Index i = 0;
    while (piece_of(chunk, i, std::ssize(ranks)).end <= lane.begin) ++i;
    return ranks[i];
  }

  void sum_across_hosts(Span chunk, Span lane) {
    const Holder wire = rounds_ ? rounded_copy(lane) : buffer_;
    const std::size_t inbox =
        work_ + (rounds_ ? round_up(graph_[wire.tensor].bytes(), kAlignment) : 0);
    std::vector<Group> groups;
    Span own = lane;
    for (int dimension = 1; dimension < topology_.dimensions(); ++dimension) {
      if (topology_.extent(dimension) == 1) continue;
      Group group{own, {}, static_cast<std::size_t>(topology_.position(host_, dimension))};
      for (int position = 0; position < topology_.extent(dimension); ++position) {
        group.ranks.push_back(owner_on(topology_.host_at(host_, dimension, position), chunk, lane));
      }
      convert(own, buffer_, wire);
      reduce_scatter(group, wire, inbox);
      own = group.piece(group.own);
      groups.push_back(std::move(group));
    }
    convert(own, buffer_, wire);
    for (; !groups.empty(); groups.pop_back()) gather_pieces(groups.back(), wire);
    // The owner also uses the rounded sum, so that all ranks get the same bits.
    convert(lane, wire, buffer_);
  }

  // Sends each member its piece of `source`, and adds what they send to this rank's piece.
  void reduce_scatter(const Group& group, const Holder& source, std::size_t inbox_offset) {
    const Span own = group.piece(group.own);
    const Index others = std::ssize(group.ranks) - 1;
    const ElementType type = graph_[source.tensor].type;
    const std::size_t own_bytes = own.count() * size_of(type);
    Routes routes;
    for_others(group, [&](std::size_t member) {
      routes.sends.push_back(message(group.ranks[member], source, group.span, group.piece(member)));
      routes.receives.push_back(
          {group.ranks[member], routes.receives.size() * own_bytes, own_bytes});
    });
    const TensorId inbox = working_memory(inbox_offset, others * own.count(), type);
    transfer(std::move(routes), part(source, group.span), inbox);
    if (others == 0 || own.count() == 0) return;
    graph_.emit(ops::AddPieces(others, own.count()), {inbox}, {part(buffer_, own)}, stream_);
  }

  void reduce_scatter_in_place(const Group& group) {
    Routes routes;
    for_others(group, [&](std::size_t member) {
      const int peer = group.ranks[member];
      routes.sends.push_back(message(peer, buffer_, group.span, group.piece(member)));
      routes.receives.push_back(message(peer, buffer_, group.span, group.piece(group.own)));
    });
    const TensorId whole = part(buffer_, group.span);
    transfer(std::move(routes), whole, whole, true);
  }

  void gather_pieces(const Group& group, const Holder& holder) {
    Routes routes;
    for_others(group, [&](std::size_t member) {
      const int peer = group.ranks[member];
      routes.sends.push_back(message(peer, holder, group.span, group.piece(group.own)));
      routes.receives.push_back(message(peer, holder, group.span, group.piece(member)));
    });
    const TensorId whole = part(holder, group.span);
    transfer(std::move(routes), whole, whole);
  }

  // Each member starts with the next, so that not all send to the same one first.
  template <class Visit>
  static void for_others(const Group& group, Visit visit) {
    const std::size_t size = group.ranks.size();
    for (std::size_t step = 1; step < size; ++step) visit((group.own + step) % size);
  }

  // The one rank of a host that receives a source's part of an all-gather, and passes it on.
  int relay_on(int host, int source) const {
    const std::vector<int>& home = topology_.ranks_on(topology_.host_of(source));
    const std::vector<int>& here = topology_.ranks_on(host);
    return here[(std::ranges::lower_bound(home, source) - home.begin()) % here.size()];
  }

  // Adds this rank's messages about one source's part, along one dimension.
  void relay(int source, int dimension, Routes::Message about, Routes& routes) const {
    const auto add = [&](std::vector<Routes::Message>& messages, int peer) {
      if (peer != rank_) messages.push_back({peer, about.offset, about.bytes});
    };
    const int holder = relay_on(host_, source);
    if (dimension == 0) {
      add(routes.receives, holder);
      if (holder != rank_) return;
      for (const int peer : topology_.ranks_on(host_)) add(routes.sends, peer);
      return;
    }
    // So far, the part has only travelled along the dimensions outside this one.
    const int home = topology_.host_of(source);
    for (int inner = 1; inner < dimension; ++inner) {
      if (topology_.position(home, inner) != topology_.position(host_, inner)) return;
    }
    if (holder != rank_) return;
    const int sender = topology_.host_at(host_, dimension, topology_.position(home, dimension));
    add(routes.receives, relay_on(sender, source));
    for (int position = 0; sender == host_ && position < topology_.extent(dimension); ++position) {
      add(routes.sends, relay_on(topology_.host_at(host_, dimension, position), source));
    }
  }

  // `piece` as a message within the tensor of `whole`.
  Routes::Message message(int peer, const Holder& holder, Span whole, Span piece) const {
    const std::size_t size = size_of(graph_[holder.tensor].type);
    return {peer, (piece.begin - whole.begin) * size, piece.count() * size};
  }

  void transfer(Routes routes, TensorId from, TensorId to, bool adds = false) {
    for (auto* messages : {&routes.sends, &routes.receives}) {
      std::erase_if(*messages, [](const Routes::Message& sent) { return sent.bytes == 0; });
    }
    if (routes.sends.empty() && routes.receives.empty()) return;
    graph_.emit(ops::Transfer(std::move(routes), adds), {from}, {to}, stream_);
  }

  void convert(Span span, const Holder& from, const Holder& to) {
    if (from.tensor == to.tensor || span.count() == 0) return;
    graph_.emit(ops::ConvertType(span.count()), {part(from, span)}, {part(to, span)}, stream_);
  }

  TensorId part(const Holder& holder, Span span) {
    return graph_.add_part(holder.tensor, span.begin - holder.origin, span.count());
  }

  Holder rounded_copy(Span span) {
    return {working_memory(work_, span.count(), ElementType::bf16), span.begin};
  }

  TensorId working_memory(std::size_t offset, Index count, ElementType type) {
    const TensorId tensor = graph_.add_range({Region::exchange, offset}, count, type);
    graph_.exchange_bytes =
        std::max(graph_.exchange_bytes, round_up(offset + graph_[tensor].bytes(), kAlignment));
    return tensor;
  }

  Graph& graph_;
  const Topology& topology_;
  const int rank_, host_;
  const StreamId stream_;
  const bool rounds_, adds_within_host_;
  const Holder buffer_;
  const std::size_t work_;
};

}  // namespace

void lower_collectives_hierarchically(Graph& graph, const DataParallelConfig& parallel,
                                      const Target& target) {
  for (const StreamId stream : {StreamId::compute, StreamId::communication}) {
    const std::size_t work = graph.exchange_bytes;
    for (Node& node : std::exchange(graph.nodes, {})) {
      const auto* collective = node.as<ops::Collective>();
      if (collective == nullptr || node.stream != stream) {
        graph.nodes.push_back(std::move(node));
        continue;
      }
      graph.label = node.label;
      Lowering lowering(graph, parallel, target, node, work);
      if (collective->kind == ops::Collective::Kind::all_reduce) {
        lowering.all_reduce();
      } else {
        lowering.all_gather();
      }
    }
  }
}

}  // namespace learner::compiler
