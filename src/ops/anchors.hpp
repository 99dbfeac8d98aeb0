#pragma once

// How a detector's four offsets stand for a box near an anchor.

#include <cmath>

#include "base/box.hpp"

namespace learner::ops {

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

  // What an offset of 1 amounts to.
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

}  // namespace learner::ops
