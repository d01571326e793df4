#include "replay/format.h"

#include <charconv>

namespace opal::replay {

std::string hex(std::uint64_t value) {
  std::array<char, 16> digits{};
  return "0x" +
         std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), value, 16).ptr);
}

}  // namespace opal::replay
