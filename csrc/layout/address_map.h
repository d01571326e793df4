// The map from logical to physical byte offsets, as the shortest chain of divisions that gives it.
//
// A logical offset is a mixed-radix number, and each of its digits has a physical stride. Digits
// that are physically contiguous are fused, so every division left marks a real jump in memory.
// A dimension that is no multiple of its blocks breaks the radix: it ends a *group* of digits,
// which is divided out of the offset as a whole before its own digits are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "csrc/layout/strided_block.h"

namespace opal {

class AddressMap {
 public:
  struct Digit {
    std::int64_t radix, stride_bytes;
  };

  /// Adds a dimension outside the earlier ones. Its digits come least significant first.
  void add_dimension(std::int64_t size, std::span<const Digit> digits);

  std::int64_t physical_offset(std::int64_t logical_offset) const;
  /// Whether memory has no jumps: the map is a multiplication.
  bool is_linear() const { return steps_.size() <= 2; }

  /// As Placement::split, for a block that is not empty and lies inside the buffer.
  std::optional<std::vector<StridedBlock>> split(StridedBlock logical, std::size_t limit) const;

 private:
  /// An offset or a stride, part of the way through the chain.
  struct Address {
    std::int64_t outer = 0;  ///< What the groups not yet opened hold.
    std::int64_t group = 0;  ///< What the open group's remaining digits hold.
    std::int64_t physical = 0;

    void add(const Address& stride, std::int64_t times);
  };

  /// One division. It opens a group, or takes the open group's lowest digit.
  struct Step {
    bool opens_group;
    std::int64_t divisor, stride_bytes;

    std::int64_t remainder(const Address& address) const;
    void apply(Address& address) const;
  };

  class Piece;

  std::vector<Step> steps_;
  std::size_t group_step_ = 0;  ///< The step that opens the outermost group.
  bool group_closed_ = true;
};

}  // namespace opal
