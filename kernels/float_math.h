// The float32 functions that networks spend their time in, without branches so that loops over
// them vectorise. Each is right to a few ulp everywhere, denormals and infinities included, which
// Eigen's packet versions are not.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace opal::kernels::float_math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts. The first is so short that its products with exponents are exact.
inline constexpr float kLn2High = 355.0F / 512;
inline constexpr float kLn2Low = static_cast<float>(0.6931471805599453 - 355.0 / 512);

/// The coefficients go from the constant term up.
template <class... Rest>
float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

/// Keeps a NaN.
inline float at_most(float x, float limit) { return x > limit ? limit : x; }

inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

/// e^x as 2^exponent (1 + excess).
struct Exponential {
  explicit Exponential(float x) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const float shifted = x * 1.442695041F + kRounder;
    const float whole = shifted - kRounder;
    const float r = x - whole * kLn2High - whole * kLn2Low;
    exponent = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(shifted) -
                                         std::bit_cast<std::uint32_t>(kRounder));
    excess = r + r * r * polynomial(r, 0.5F, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  }
  std::int32_t exponent;
  float excess;
};

inline float exp(float x) {
  // Masked attention scores end up here, and computing their underflow is slow on some processors.
  const bool vanishes = x < -104.0F;
  const Exponential e(vanishes ? 0.0F : at_most(x, 89.0F));
  // Two factors reach the denormals and infinity, which one cannot.
  const std::int32_t half = e.exponent >> 1;
  const float value = (1.0F + e.excess) * power_of_two(half) * power_of_two(e.exponent - half);
  return vanishes ? 0.0F : value;
}

inline float log(float x) {
  const bool denormal = x < std::numeric_limits<float>::min();
  const auto bits = std::bit_cast<std::uint32_t>(x * (denormal ? 0x1p23F : 1.0F));
  // x = 2^exponent (1 + f), with 1 + f between the roots of a half and of two.
  const auto exponent =
      static_cast<std::int32_t>(bits - std::bit_cast<std::uint32_t>(0.70710678F)) >> 23;
  const float f = std::bit_cast<float>(bits - (static_cast<std::uint32_t>(exponent) << 23)) - 1.0F;
  // ln(1 + f) = 2 atanh s, whose leading term 2s equals f - fs.
  const float s = f / (2.0F + f);
  const float tail = s * s * polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const float whole = static_cast<float>(exponent) - (denormal ? 23.0F : 0.0F);
  const float value = whole * kLn2High + (f - (s * (f - tail) - whole * kLn2Low));
  const float outside = x == 0 ? -kInfinity : std::numeric_limits<float>::quiet_NaN();
  const float positive = x == kInfinity ? x : value;
  return x > 0 ? positive : outside;
}

inline float tanh(float x) {
  const Exponential e(2.0F * at_most(std::abs(x), 10.0F));
  const float scale = power_of_two(e.exponent);
  const float expm1 = scale * e.excess + (scale - 1.0F);
  return std::copysign(expm1 / (expm1 + 2.0F), x);
}

inline float sigmoid(float x) {
  const float small = exp(-std::abs(x));
  return (x < 0 ? small : 1.0F) / (1.0F + small);
}

// Below 1, a Chebyshev interpolant of erf(x) / x in x^2. From 1 to 4, a least-squares fit of
// ln erfc(x) in x - 1, weighted by erfc.
inline float erf(float x) {
  const float size = at_most(std::abs(x), 4.0F);
  const float near = polynomial(size * size, 1.12837911F, -0.37612626F, 0.112835944F,
                                -0.0268542115F, 0.00518908724F, -0.00080168643F, 7.87587487e-05F);
  const Exponential erfc(polynomial(size - 1.0F, -1.84960556F, -2.63896751F, -0.843108356F,
                                    -0.0415562168F, 0.0100287767F, -0.00199156883F, 0.000278703345F,
                                    -1.95937391e-05F));
  const float far = 1.0F - (1.0F + erfc.excess) * power_of_two(erfc.exponent);
  return std::copysign(size < 1.0F ? size * near : far, x);
}

}  // namespace opal::kernels::float_math
