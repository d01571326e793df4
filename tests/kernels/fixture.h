// Runs a test on every build of the kernels, with seeded random strided tensors.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/arithmetic.h"

namespace opal::kernels {

using Index = std::vector<std::int64_t>;

inline std::int64_t bytes_of(Format format) {
  return std::array{1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 16}[static_cast<std::size_t>(format)];
}

/// An element of a small whole number, which every format but boolean holds exactly.
inline std::array<std::byte, 16> encode(Format format, std::int64_t value) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  auto bits = static_cast<std::uint64_t>(value);
  if (format == Format::boolean) bits = value != 0;
  if (format == Format::float32) bits = single;
  if (format == Format::bfloat16) bits = single >> 16;
  if (format == Format::float64) bits = std::bit_cast<std::uint64_t>(static_cast<double>(value));
  if (format == Format::float16 && value != 0) {
    bits = (single >> 31 << 15) | (((single & 0x7fffffff) >> 13) - ((127 - 15) << 10));
  }
  return std::bit_cast<std::array<std::byte, 16>>(std::array{bits, ~bits});
}

/// Whole numbers behind strides. Kernels get their encoding; the naive loops use `at`.
struct Tensor {
  Format format;
  Index strides;  // In elements.
  std::int64_t origin = 0;
  std::vector<std::int64_t> values;
  std::vector<std::byte> memory;

  std::int64_t stride(std::size_t loop) const { return strides[loop] * bytes_of(format); }
  std::byte* data() { return memory.data() + origin * bytes_of(format); }
  std::int64_t& at(const Index& index) {
    return values[std::inner_product(index.begin(), index.end(), strides.begin(), origin)];
  }
  std::vector<std::byte> encoded() const {
    std::vector<std::byte> bytes(values.size() * bytes_of(format));
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&bytes[i * bytes_of(format)], encode(format, values[i]).data(), bytes_of(format));
    }
    return bytes;
  }
  /// Compares the padding too, so that a stray write shows.
  bool matches() const { return memory == encoded(); }
};

template <class Visit>
void for_each_index(const Index& extents, Visit visit) {
  Index index(extents.size());
  for (bool more = true; more;) {
    visit(index);
    more = false;
    for (std::size_t d = extents.size(); !more && d-- > 0;) {
      more = ++index[d] < extents[d];
      if (!more) index[d] = 0;
    }
  }
}

class KernelTest : public testing::TestWithParam<const Arithmetic*> {
 protected:
  static const Arithmetic& kernels() { return *GetParam(); }

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  Index random_extents(std::size_t loops, std::int64_t most_points) {
    Index extents(loops);
    for (std::int64_t& extent : extents) {
      extent =
          std::min<std::int64_t>(most_points, pick({1, 1, 2, 3, 7, 8, 17, 40, 200, 513, 2100}));
      most_points /= extent;
    }
    std::shuffle(extents.begin(), extents.end(), random_);
    return extents;
  }

  /// Random order, padding and direction. An extent of 1 gives stride 0. With `windows`, loops
  /// may overlap as those of a convolution do.
  Tensor random_tensor(Format format, const Index& extents, std::int64_t low, std::int64_t high,
                       bool windows = false) {
    Tensor tensor{format, Index(extents.size())};
    Index order(extents.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (one_in(2)) std::shuffle(order.begin(), order.end(), random_);
    std::int64_t pitch = one_in(5) ? 2 : 1;
    std::int64_t size = 1;
    for (const std::int64_t d : order) {
      if (extents[d] == 1) continue;
      tensor.strides[d] = one_in(10) ? -pitch : pitch;
      if (tensor.strides[d] < 0) tensor.origin += (extents[d] - 1) * pitch;
      size += (extents[d] - 1) * pitch;
      if (!windows || !one_in(3)) pitch = pitch * extents[d] + pick({0, 0, 3});
    }
    tensor.values.resize(size);
    for (std::int64_t& value : tensor.values) {
      value = format == Format::boolean ? between(0, 1) : between(low, high);
    }
    tensor.memory = tensor.encoded();
    return tensor;
  }

  Index broadcast(Index extents) {
    for (std::int64_t& extent : extents) extent = one_in(3) ? 1 : extent;
    return extents;
  }

 private:
  std::mt19937_64 random_{1};
};

#define OPAL_ON_EVERY_BUILD(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(                                                            \
      Builds, Suite,                                                                   \
      testing::ValuesIn(available_arithmetic().begin(), available_arithmetic().end()), \
      [](const auto& build) { return std::string(build.param->name()); })

template <class T>
std::byte* address(T* pointer) {
  return reinterpret_cast<std::byte*>(pointer);
}

/// A one-dimensional operand.
template <class T>
Operand row_of(std::vector<T>& values, Format format) {
  return {address(values.data()), 0, format, {0, 0, 0, 0, sizeof(T)}};
}

inline constexpr std::uint8_t kResult0 = kMaxInputs + kMaxConstants;

}  // namespace opal::kernels
