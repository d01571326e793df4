#include "csrc/layout/strided_block.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace opal {
namespace {

bool is_product(std::int64_t value, std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product == value;
}

/// Makes `outer` do the work of both loops, if one loop can.
bool absorb(StridedLoop& outer, const StridedLoop& inner) {
  std::int64_t extent = 0;
  if (!is_product(outer.stride, inner.stride, inner.extent) ||
      !is_product(outer.tile_stride, inner.tile_stride, inner.extent) ||
      __builtin_mul_overflow(outer.extent, inner.extent, &extent)) {
    return false;
  }
  outer = {extent, inner.stride, inner.tile_stride};
  return true;
}

}  // namespace

void simplify(StridedBlock& block) {
  std::vector<StridedLoop>& loops = block.loops;
  std::erase_if(loops, [](const StridedLoop& loop) { return loop.extent == 1; });
  std::ranges::sort(loops, std::greater{}, [](const StridedLoop& loop) {
    return std::pair(loop.stride, loop.tile_stride);
  });
  std::size_t kept = 0;
  for (const StridedLoop& loop : loops) {
    if (kept == 0 || !absorb(loops[kept - 1], loop)) loops[kept++] = loop;
  }
  loops.resize(kept);
}

}  // namespace opal
