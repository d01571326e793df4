#include "replay/crc32.h"

#include <array>
#include <bit>
#include <cstring>

namespace opal::replay {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Entry [n][b] is the remainder of byte b followed by n zero bytes, so eight bytes take one step.
constexpr auto kRemainders = [] {
  std::array<std::array<std::uint32_t, 256>, 8> table{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& row : table) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder % 2 * 0xedb88320);
      row[byte] = remainder;
    }
  }
  return table;
}();

}  // namespace

std::uint32_t crc32(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kRemainders[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const unsigned char byte : bytes) crc = (crc >> 8) ^ kRemainders[0][(crc ^ byte) & 0xff];
  return ~crc;
}

}  // namespace opal::replay
