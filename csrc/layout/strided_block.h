// A strided copy between an allocation and a tile, as a nest of loops.
#pragma once

#include <cstdint>
#include <vector>

namespace opal {

/// One loop of a copy between an allocation and a tile. Strides are in bytes.
struct StridedLoop {
  std::int64_t extent, stride, tile_stride;

  bool operator==(const StridedLoop&) const = default;
};

/// A nest of such loops, with the byte offsets that it starts from on both sides.
struct StridedBlock {
  std::int64_t offset = 0, tile_offset = 0;
  std::vector<StridedLoop> loops;

  bool operator==(const StridedBlock&) const = default;
};

/// Drops loops of extent 1, orders the rest by falling `stride`, and merges neighbours that are
/// contiguous on both sides.
void simplify(StridedBlock& block);

}  // namespace opal
