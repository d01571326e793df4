// A layout bound to a shape: the map from an allocation's logical buffer to its physical bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "csrc/layout/layout.h"

namespace opal {

using Dims = std::vector<std::int64_t>;

/// One loop of a copy between an allocation and a tile. Strides are in bytes.
struct StridedLoop {
  std::int64_t extent, stride, tile_stride;
};

/// A nest of such loops, with the byte offsets that it starts from on both sides.
struct StridedBlock {
  std::int64_t offset = 0, tile_offset = 0;
  std::vector<StridedLoop> loops;
};

/// Drops loops of extent 1, orders the rest by falling `stride`, and merges neighbours that are
/// contiguous on both sides.
void simplify(StridedBlock& block);

class Placement {
 public:
  /// The logical buffer is the row-major array of `shape`. Throws std::invalid_argument if the
  /// layout does not fit the shape, or if its size overflows.
  Placement(Layout layout, Dims shape, std::int64_t element_bytes);

  const Layout& layout() const;
  const Dims& shape() const;
  std::int64_t element_bytes() const;
  std::int64_t logical_bytes() const;
  /// With padding.
  std::int64_t physical_bytes() const;

  /// The physical offset, in elements, of the element at `index`.
  std::int64_t offset_of(std::span<const std::int64_t> index) const;

  /// Cuts a block of the logical buffer into blocks that are strided in physical memory and reach
  /// the same tile addresses. Each comes simplified. Gives nothing if that takes more than `limit`
  /// blocks. The block's strides are not negative, and its elements are no wider than the layout's.
  std::optional<std::vector<StridedBlock>> split(const StridedBlock& logical,
                                                 std::size_t limit) const;
};

}  // namespace opal
