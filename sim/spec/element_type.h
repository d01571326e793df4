// The element types that commands name. All-zero bits mean zero in each of them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace opal {

enum class ElementType : std::uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,  ///< The DMA engines move and convert it; no engine computes in it.
  bits128,  ///< Sixteen bytes that can only be moved.
};

struct ElementTypeInfo {
  std::string_view name;
  std::int64_t bytes;
  bool real;
};

inline constexpr std::array<ElementTypeInfo, 11> kElementTypes{{
    {"bool", 1, false},
    {"uint8", 1, false},
    {"int8", 1, false},
    {"int16", 2, false},
    {"int32", 4, false},
    {"int64", 8, false},
    {"float16", 2, true},
    {"bfloat16", 2, true},
    {"float32", 4, true},
    {"float64", 8, true},
    {"bits128", 16, false},
}};

constexpr bool is_valid(ElementType type) {
  return static_cast<std::size_t>(type) < kElementTypes.size();
}
constexpr const ElementTypeInfo& info(ElementType type) {
  return kElementTypes[static_cast<std::size_t>(type)];
}
constexpr std::int64_t bytes_of(ElementType type) { return info(type).bytes; }
constexpr bool is_real(ElementType type) { return info(type).real; }

/// A type that moves elements of this size bit for bit.
constexpr ElementType bits_type(std::int64_t bytes) {
  switch (bytes) {
    case 1: return ElementType::uint8;
    case 2: return ElementType::int16;
    case 4: return ElementType::int32;
    case 8: return ElementType::int64;
    default: return ElementType::bits128;
  }
}

/// Whether the vector unit reads and writes this type.
constexpr bool is_arithmetic(ElementType type) { return type <= ElementType::float32; }

}  // namespace opal
