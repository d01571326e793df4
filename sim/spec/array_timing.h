// How long the systolic arrays take over a product. The hardware charges it, and the driver plans
// with it.
//
// A product runs as folds: as much of the stationary operand as the array holds, with the other
// operand streamed through. A fold on R rows and C columns loads for R cycles (except when outputs
// are stationary), streams one vector a cycle, and takes R + C - 2 more to fill and drain. With
// preloading, the next fold loads behind this one and follows it without a gap, so that a series
// of folds fills and drains once.
#pragma once

#include <cstdint>

#include "sim/spec/element_type.h"
#include "sim/spec/hardware.h"

namespace opal {

/// C[batch, m, n] = A[batch, m, k * taps] B[batch, k * taps, n].
struct ProductShape {
  std::int64_t batch = 1, m = 1, n = 1, k = 1, taps = 1;
  std::int64_t macs() const { return batch * m * n * k * taps; }
};

struct FoldSchedule {
  std::int64_t folds;     ///< On the busiest of the core's arrays.
  std::int64_t streamed;  ///< Vectors per fold.
  Cycles cycles;
};

/// Elements along K that one cell multiplies in a cycle.
std::int64_t macs_per_cell(const Hardware::Array& array, ElementType type);

FoldSchedule schedule_folds(const Hardware::Array& array, ElementType type,
                            const ProductShape& shape);

}  // namespace opal
