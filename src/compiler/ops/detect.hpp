#pragma once

#include <cmath>

#include "compiler/ops/box.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// How a detector's four offsets encode a box relative to an anchor.

enum class BoxCode { corner, centre_size, corner_size };

// PriorBox's top: the boxes, and then four variances for each.
struct Anchors {
  LEARNER_KERNEL const Box& operator[](Index anchor) const { return values[anchor]; }

  LEARNER_KERNEL Box encode(Index anchor, const Box& box) const {
    const Box& from = values[anchor];
    const Box unit = units(anchor);
    if (code != BoxCode::centre_size) {
      return {(box.xmin - from.xmin) / unit.xmin, (box.ymin - from.ymin) / unit.ymin,
              (box.xmax - from.xmax) / unit.xmax, (box.ymax - from.ymax) / unit.ymax};
    }
    return {(box.centre_x() - from.centre_x()) / unit.xmin,
            (box.centre_y() - from.centre_y()) / unit.ymin,
            logf(box.width() / from.width()) / unit.xmax,
            logf(box.height() / from.height()) / unit.ymax};
  }

  LEARNER_KERNEL Box decode(Index anchor, const Box& offsets) const {
    const Box& from = values[anchor];
    const Box unit = units(anchor);
    const Box by{offsets.xmin * unit.xmin, offsets.ymin * unit.ymin, offsets.xmax * unit.xmax,
                 offsets.ymax * unit.ymax};
    if (code != BoxCode::centre_size)
      return {from.xmin + by.xmin, from.ymin + by.ymin, from.xmax + by.xmax, from.ymax + by.ymax};
    const float x = from.centre_x() + by.xmin;
    const float y = from.centre_y() + by.ymin;
    const float across = expf(by.xmax) * from.width() / 2;
    const float down = expf(by.ymax) * from.height() / 2;
    return {x - across, y - down, x + across, y + down};
  }

  // The distance that an offset of 1 stands for.
  LEARNER_KERNEL Box units(Index anchor) const {
    Box unit = values[count + anchor];
    if (code == BoxCode::corner) return unit;
    unit.xmin *= values[anchor].width();
    unit.ymin *= values[anchor].height();
    if (code == BoxCode::centre_size) return unit;
    unit.xmax *= values[anchor].width();
    unit.ymax *= values[anchor].height();
    return unit;
  }

  const Box* values;
  Index count;
  BoxCode code;
};

struct Detecting {
  Index images, anchors, classes, background;
  BoxCode code;
  float least_score;    // Exclusive.
  Index candidates;     // Per class, before non-maximum suppression.
  float most_overlap;   // The largest IoU with a better box of the class.
  float overlap_decay;  // Multiplies most_overlap after each kept box, while that is above 0.5.
  Index kept;           // Per image.
  bool clips;           // Boxes are clipped to the image.
};

// Gives images x 1 x kept DetectionRows, best first. No gradient flows back.
TensorId detect(Graph& graph, TensorId offsets, TensorId scores, TensorId anchors,
                const Detecting& detecting);

struct Detect : Op {
  // Among equal scores, the earlier anchor ranks higher.
  struct Candidate {
    LEARNER_KERNEL bool is_worse(const Candidate& other) const {
      return score < other.score || (score == other.score && anchor > other.anchor);
    }

    float score;
    int anchor;
  };

  // The candidates of one image and class that are still to be output.
  struct Queue {
    int next, end;
  };

  struct Decode {
    LEARNER_KERNEL void operator()(Index image, Index anchor) const {
      const Index i = image * anchors.count + anchor;
      const Box box = anchors.decode(anchor, offsets[i]);
      boxes[i] =
          clips ? Box{inside(box.xmin), inside(box.ymin), inside(box.xmax), inside(box.ymax)} : box;
    }
    LEARNER_KERNEL static float inside(float at) { return at < 0 ? 0 : at > 1 ? 1 : at; }

    Anchors anchors;
    const Box* offsets;
    Box* boxes;
    bool clips;
  };

  struct Suppress {
    // Replaces the root of a heap, which is its worst candidate, with `added`.
    LEARNER_KERNEL static void replace_worst(Candidate* heap, Index size, Candidate added) {
      Index place = 0;
      for (Index child = 1; child < size; child = 2 * place + 1) {
        if (child + 1 < size && heap[child + 1].is_worse(heap[child])) ++child;
        if (!heap[child].is_worse(added)) break;
        heap[place] = heap[child];
        place = child;
      }
      heap[place] = added;
    }

    LEARNER_KERNEL static void push(Candidate* heap, Index size, Candidate added) {
      for (; size > 0 && added.is_worse(heap[(size - 1) / 2]); size = (size - 1) / 2)
        heap[size] = heap[(size - 1) / 2];
      heap[size] = added;
    }

    // Fills `best` in descending order, and returns how many there are.
    LEARNER_KERNEL Index choose(const float* own_scores, Candidate* best) const {
      Index size = 0;
      for (int anchor = 0; anchor < params.anchors; ++anchor) {
        const Candidate next{own_scores[anchor * params.classes], anchor};
        if (!(next.score > params.least_score)) continue;
        if (size < params.candidates) {
          push(best, size++, next);
        } else if (best[0].is_worse(next)) {
          replace_worst(best, size, next);
        }
      }
      for (Index left = size - 1; left > 0; --left) {
        const Candidate worst = best[0];
        replace_worst(best, left, best[left]);
        best[left] = worst;
      }
      return size;
    }

    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      if (!team.leads()) return;
      const Index first = row / params.classes * params.anchors;
      const Index label = row % params.classes;
      Candidate* best = candidates + row * params.candidates;
      const Index size =
          label == params.background ? 0 : choose(scores + first * params.classes + label, best);
      float most = params.most_overlap;
      int kept = 0;
      for (Index i = 0; i < size && kept < params.kept; ++i) {
        const Box box = boxes[first + best[i].anchor];
        int passed = 0;
        while (passed < kept && box.overlap(boxes[first + best[passed].anchor]) <= most) ++passed;
        if (passed < kept) continue;
        best[kept++] = best[i];
        if (most > 0.5F) most *= params.overlap_decay;
      }
      queues[row] = {0, kept};
    }

    Detecting params;
    const float* scores;
    const Box* boxes;
    Candidate* candidates;
    Queue* queues;
  };

  struct Merge {
    LEARNER_KERNEL const Candidate& front(Index row) const {
      return candidates[row * params.candidates + queues[row].next];
    }

    LEARNER_KERNEL void operator()(Index image) const {
      const Index first = image * params.classes;
      for (Index out = image * params.kept; out < (image + 1) * params.kept; ++out) {
        Index best = -1;
        for (Index row = first; row < first + params.classes; ++row) {
          if (queues[row].next == queues[row].end) continue;
          if (best < 0 || front(row).score > front(best).score) best = row;
        }
        rows[out] = {kUnused, kUnused, kUnused, {kUnused, kUnused, kUnused, kUnused}};
        if (best < 0) continue;
        rows[out] = {static_cast<float>(image), static_cast<float>(best - first), front(best).score,
                     boxes[image * params.anchors + front(best).anchor]};
        ++queues[best].next;
      }
    }

    Detecting params;
    const Box* boxes;
    const Candidate* candidates;
    Queue* queues;
    DetectionRow* rows;
  };

  explicit Detect(const Detecting& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    const Index lists = params.images * params.classes;
    auto* boxes = reinterpret_cast<Box*>(a.scratch);
    auto* candidates = reinterpret_cast<Candidate*>(boxes + params.images * params.anchors);
    auto* queues = reinterpret_cast<Queue*>(candidates + lists * params.candidates);
    loops.map(
        params.images, params.anchors,
        Decode{{a.in<Box>(2), params.anchors, params.code}, a.in<Box>(0), boxes, params.clips});
    loops.for_rows(lists, params.anchors, Suppress{params, a.in(1), boxes, candidates, queues});
    loops.map(params.images, Merge{params, boxes, candidates, queues, a.out<DetectionRow>(0)});
  }

  Detecting params;
};

using detect_kernels = KernelList<Detect>;

}  // namespace learner::compiler::ops
