#pragma once

#include "ops/anchors.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

struct Detecting {
  Index images, anchors, classes, background;
  BoxCode code;
  float least_score;    // Exclusive.
  Index candidates;     // Of each class, before the suppression.
  float most_overlap;   // With a better box of the class.
  float overlap_decay;  // Multiplies that after each kept box, while it is above 0.5.
  Index kept;           // Of each image.
  bool clips;           // Boxes are cut to the image.
};

// Gives images x 1 x kept DetectionRows, best first. No gradient flows back.
TensorId detect(Graph& graph, TensorId offsets, TensorId scores, TensorId anchors,
                const Detecting& detecting);

struct Detect : Op {
  // Of two with one score, the earlier anchor is the better.
  struct Candidate {
    LEARNER_KERNEL bool is_worse(const Candidate& other) const {
      return score < other.score || (score == other.score && anchor > other.anchor);
    }

    float score;
    int anchor;
  };

  // The candidates of one image and class that are still to be given out.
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
    // Puts `added` in place of the root of a heap, which has its worst there.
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

    // Fills `best` in falling order, and gives their number.
    LEARNER_KERNEL Index choose(const float* own_scores, Candidate* best) const {
      Index size = 0;
      for (int anchor = 0; anchor < form.anchors; ++anchor) {
        const Candidate next{own_scores[anchor * form.classes], anchor};
        if (!(next.score > form.least_score)) continue;
        if (size < form.candidates) {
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
      const Index first = row / form.classes * form.anchors;
      const Index label = row % form.classes;
      Candidate* best = candidates + row * form.candidates;
      const Index size =
          label == form.background ? 0 : choose(scores + first * form.classes + label, best);
      float most = form.most_overlap;
      int kept = 0;
      for (Index i = 0; i < size && kept < form.kept; ++i) {
        const Box box = boxes[first + best[i].anchor];
        int passed = 0;
        while (passed < kept && box.overlap(boxes[first + best[passed].anchor]) <= most) ++passed;
        if (passed < kept) continue;
        best[kept++] = best[i];
        if (most > 0.5F) most *= form.overlap_decay;
      }
      queues[row] = {0, kept};
    }

    Detecting form;
    const float* scores;
    const Box* boxes;
    Candidate* candidates;
    Queue* queues;
  };

  struct Merge {
    LEARNER_KERNEL const Candidate& front(Index row) const {
      return candidates[row * form.candidates + queues[row].next];
    }

    LEARNER_KERNEL void operator()(Index image) const {
      const Index first = image * form.classes;
      for (Index out = image * form.kept; out < (image + 1) * form.kept; ++out) {
        Index best = -1;
        for (Index row = first; row < first + form.classes; ++row) {
          if (queues[row].next == queues[row].end) continue;
          if (best < 0 || front(row).score > front(best).score) best = row;
        }
        rows[out] = {kUnused, kUnused, kUnused, {kUnused, kUnused, kUnused, kUnused}};
        if (best < 0) continue;
        rows[out] = {static_cast<float>(image), static_cast<float>(best - first), front(best).score,
                     boxes[image * form.anchors + front(best).anchor]};
        ++queues[best].next;
      }
    }

    Detecting form;
    const Box* boxes;
    const Candidate* candidates;
    Queue* queues;
    DetectionRow* rows;
  };

  explicit Detect(const Detecting& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    const Index lists = form.images * form.classes;
    auto* boxes = reinterpret_cast<Box*>(a.scratch);
    auto* candidates = reinterpret_cast<Candidate*>(boxes + form.images * form.anchors);
    auto* queues = reinterpret_cast<Queue*>(candidates + lists * form.candidates);
    launch.map(form.images, form.anchors,
               Decode{{a.in<Box>(2), form.anchors, form.code}, a.in<Box>(0), boxes, form.clips});
    launch.for_rows(lists, form.anchors, Suppress{form, a.in(1), boxes, candidates, queues});
    launch.map(form.images, Merge{form, boxes, candidates, queues, a.out<DetectionRow>(0)});
  }

  Detecting form;
};

using detect_kernels = KernelList<Detect>;

}  // namespace learner::ops
