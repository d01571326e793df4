#include "kernels/scalars/number_format.h"

#include <limits>
#include <stdexcept>
#include <string>

namespace opal::kernels {
namespace {

/// A decimal number of one to three digits.
std::optional<int> width(std::string_view text) {
  const bool digits = text.find_first_not_of("0123456789") == std::string_view::npos;
  if (!digits || text.empty() || text.size() > 3) return std::nullopt;
  return std::stoi(std::string(text));
}

}  // namespace

NumberFormat::NumberFormat(int fraction_bits, int least_exponent, float lowest, float highest,
                           Overflow overflow)
    : least_normal_(std::ldexp(1.0, least_exponent)),
      spare_places_(std::ldexp(1.0, 52 - fraction_bits)),
      lowest_(lowest),
      highest_(highest),
      below_(overflow == Overflow::saturate ? lowest : -std::numeric_limits<float>::infinity()),
      above_(overflow == Overflow::saturate ? highest : std::numeric_limits<float>::infinity()) {}

NumberFormat NumberFormat::fixed_point(int integer_bits, int fraction_bits) {
  const float end = std::ldexp(1.0F, integer_bits - 1);
  const float highest = std::min(end - std::ldexp(1.0F, -fraction_bits), std::nextafter(end, 0.0F));
  NumberFormat format(integer_bits - 1 + fraction_bits, integer_bits - 1, -end, highest,
                      Overflow::saturate);
  format.zero_ = 0.0;
  return format;
}

std::optional<NumberFormat> NumberFormat::named(std::string_view name) {
  const auto ieee = [](int exponent_bits, int fraction_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const float highest = std::ldexp(2 - std::ldexp(1.0F, -fraction_bits), bias);
    return NumberFormat(fraction_bits, 1 - bias, -highest, highest, Overflow::infinity);
  };
  if (name == "fp8_e4m3") return NumberFormat(3, -6, -448, 448, Overflow::saturate);
  if (name == "fp8_e5m2") return ieee(5, 2);
  if (name == "float16") return ieee(5, 10);
  if (name == "bfloat16") return ieee(8, 7);
  if (name == "tf32") return ieee(8, 10);

  const std::size_t point = name.find('.');
  if (!name.starts_with('q') || point == std::string_view::npos) return std::nullopt;
  const auto integer_bits = width(name.substr(1, point - 1));
  const auto fraction_bits = width(name.substr(point + 1));
  if (!integer_bits || !fraction_bits) return std::nullopt;
  if (*integer_bits < 1 || *integer_bits + *fraction_bits > 32) {
    throw std::invalid_argument(
        "opal: fixed point \"qI.F\" needs I >= 1, as I counts the sign, and "
        "I + F <= 32, but got \"" +
        std::string(name) + '"');
  }
  return fixed_point(*integer_bits, *fraction_bits);
}

}  // namespace opal::kernels
