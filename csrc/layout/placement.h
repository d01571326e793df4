// A layout bound to a shape: the map from an allocation's logical buffer to its physical bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "csrc/layout/address_map.h"
#include "csrc/layout/layout.h"
#include "csrc/layout/strided_block.h"

namespace opal {

using Dims = std::vector<std::int64_t>;

class Placement {
 public:
  /// The largest physical size. It leaves room to add offsets without overflow.
  static constexpr std::int64_t kMaxBytes = std::int64_t{1} << 61;

  /// The logical buffer is the row-major array of `shape`. Throws std::invalid_argument if the
  /// layout does not fit the shape, or if its size overflows.
  Placement(Layout layout, Dims shape, std::int64_t element_bytes);

  const Layout& layout() const { return layout_; }
  const Dims& shape() const { return shape_; }
  std::int64_t element_bytes() const { return element_bytes_; }
  std::int64_t logical_bytes() const { return logical_bytes_; }
  /// With padding.
  std::int64_t physical_bytes() const { return physical_bytes_; }
  /// Whether the physical bytes are the logical buffer: the same order, and no padding.
  bool is_identity() const { return physical_bytes_ == logical_bytes_ && map_.is_linear(); }

  /// The extent of each of the layout's tokens.
  const Dims& token_extents() const { return token_extents_; }
  /// The stride, in elements, of each of the layout's tokens.
  const Dims& token_strides() const { return token_strides_; }

  /// The physical offset, in elements, of the element at `index`. Throws std::out_of_range if the
  /// shape has no such element.
  std::int64_t offset_of(std::span<const std::int64_t> index) const;

  /// Cuts a block of the logical buffer into blocks that are strided in physical memory and reach
  /// the same tile addresses. Each comes simplified. Gives nothing if that takes more than `limit`
  /// blocks. The block's strides are not negative, and its elements are no wider than the layout's.
  /// An empty block gives no blocks; one that leaves the buffer throws std::out_of_range.
  std::optional<std::vector<StridedBlock>> split(const StridedBlock& logical,
                                                 std::size_t limit) const;

 private:
  void check_shape() const;
  void size_tokens();
  void map_dimensions();
  std::size_t leading_rank() const { return shape_.size() - layout_.dimensions().size(); }
  std::int64_t extent_of(const Layout::Token& token) const;
  std::vector<AddressMap::Digit> digits_of(char dimension) const;
  std::int64_t volume(std::span<const std::int64_t> sizes) const;
  std::int64_t multiply(std::int64_t a, std::int64_t b) const;

  Layout layout_;
  Dims shape_;
  std::int64_t element_bytes_, logical_bytes_ = 0, physical_bytes_ = 0;
  Dims token_extents_, token_strides_;
  AddressMap map_;
};

}  // namespace opal
