// Number formats that are narrower than float32, and rounding to them.
//
// Fixed point is a floating-point format whose numbers are all subnormal, so one rule serves both.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

namespace opal::kernels {

class NumberFormat {
 public:
  /// "fp8_e4m3", "fp8_e5m2", "tf32", "float16", "bfloat16", or "qI.F", whose I counts the sign.
  /// Throws for a "qI.F" whose widths are out of range.
  static std::optional<NumberFormat> named(std::string_view name);

  /// To nearest, ties to even. NaN stays NaN.
  float round(double value) const {
    // A sum with `shifter` has the format's last place as its own.
    constexpr std::uint64_t kExponent = 0x7ffULL << 52;
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kExponent);
    const double shifter = std::clamp(binade, least_normal_, 0x1p128) * spare_places_;
    const double rounded = std::copysign(std::abs(value) + shifter - shifter, value) + zero_;
    if (rounded > highest_) return above_;
    if (rounded < lowest_) return below_;
    return static_cast<float>(rounded);
  }

 private:
  enum class Overflow : std::uint8_t { saturate, infinity };

  NumberFormat(int fraction_bits, int least_exponent, float lowest, float highest, Overflow);
  static NumberFormat fixed_point(int integer_bits, int fraction_bits);

  double least_normal_, spare_places_;
  double zero_ = -0.0;  // Adding -0 changes nothing, and adding +0 takes a zero's sign away.
  float lowest_, highest_, below_, above_;
};

}  // namespace opal::kernels
