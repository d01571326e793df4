// The quantities that hardware and driver count in.
#pragma once

#include <cstdint>

namespace opal {

/// Ticks of the core clock.
using Cycles = std::int64_t;

/// A virtual address in device memory: a tag, the region's number, and the offset in the region.
/// The tag makes it non-canonical on the host, so that dereferencing one by mistake traps.
using DeviceAddress = std::uint64_t;

inline constexpr int kRegionOffsetBits = 40;
inline constexpr int kRegionNumberBits = 22;
inline constexpr DeviceAddress kDeviceAddressTag = DeviceAddress{1} << 62;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace opal
