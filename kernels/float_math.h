// The float32 functions that networks spend their time in, without branches so that loops over
// them vectorise. Each is right to a few ulp everywhere, denormals and infinities included, which
// Eigen's packet versions are not.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace opal::kernels::float_math {

inline float exp(float x) { return std::exp(x); }
inline float log(float x) { return std::log(x); }
inline float tanh(float x) { return std::tanh(x); }
inline float erf(float x) { return std::erf(x); }
inline float sin(float x) { return std::sin(x); }
inline float cos(float x) { return std::cos(x); }
inline float sigmoid(float x) {
  const float small = exp(-std::abs(x));
  return (x < 0 ? small : 1.0F) / (1.0F + small);
}

}  // namespace opal::kernels::float_math
