#include "sim/spec/array_timing.h"

#include <algorithm>

namespace opal {

std::int64_t macs_per_cell(const Hardware::Array& array, ElementType type) {
  switch (bytes_of(type)) {
    case 1: return array.macs_8bit;
    case 2: return array.macs_16bit;
    default: return array.macs_32bit;
  }
}

FoldSchedule schedule_folds(const Hardware::Array& array, ElementType type,
                            const ProductShape& shape) {
  const auto steps_along_k = [&](std::int64_t width) {
    return array.pack_taps ? ceil_div(shape.k * shape.taps, width)
                           : shape.taps * ceil_div(shape.k, width);
  };
  const std::int64_t depth = macs_per_cell(array, type);
  const Cycles fill_and_drain = array.rows + array.cols - 2;

  if (array.dataflow == Dataflow::os) {
    const std::int64_t folds = ceil_div(
        shape.batch * ceil_div(shape.m, array.rows) * ceil_div(shape.n, array.cols), array.count);
    const std::int64_t streamed = steps_along_k(depth);
    return {folds, streamed, folds * (streamed + fill_and_drain)};
  }

  const bool weights = array.dataflow == Dataflow::ws;
  const std::int64_t held = weights ? shape.n : shape.m;
  const std::int64_t streamed = weights ? shape.m : shape.n;
  const std::int64_t folds = ceil_div(
      shape.batch * steps_along_k(array.rows * depth) * ceil_div(held, array.cols), array.count);
  const Cycles alone = array.rows + streamed + fill_and_drain;
  const Cycles following = array.preload ? std::max(streamed, array.rows) : alone;
  return {folds, streamed, alone + (folds - 1) * following};
}

}  // namespace opal
