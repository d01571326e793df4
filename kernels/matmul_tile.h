// The innermost step of a matmul: a tile of sums, small enough to stay in registers.
#pragma once

#include <Eigen/Core>
#include <utility>

#include "kernels/move.h"

namespace opal::kernels {

// Twelve vectors of sums, two of columns and a broadcast fit in sixteen registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileColumns = 2 * kPacketSize;

template <class Sum>
struct alignas(64) Tile : std::array<Sum, std::size_t{kTileRows} * kTileColumns> {};

using TileRows = std::array<const std::byte*, kTileRows>;

inline bool is_dense(const std::int64_t* offsets, std::int64_t count, std::int64_t size = 4) {
  for (std::int64_t i = count - 1; i > 0; --i) {
    if (offsets[i] != offsets[0] + i * size) return false;
  }
  return true;
}

template <class Sum, bool kScattered, int... kRow>
void sum_products(Tile<Sum>& tile, const TileRows& sources, const std::int64_t* steps,
                  const Sum* panel, std::int64_t depth,
                  std::integer_sequence<int, kRow...> /*rows*/) {
  using Lanes = Eigen::Array<Sum, kTileColumns, 1>;
  const TileRows rows = sources;
  std::array<Lanes, sizeof...(kRow)> sums;
  (sums[kRow].setConstant(Sum(0.0)), ...);
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < depth; ++k) {
    const Lanes columns = Eigen::Map<const Lanes>(panel + k * kTileColumns);
    const std::int64_t step = kScattered ? steps[k] : k * std::int64_t{sizeof(Sum)};
    ((sums[kRow] = sums[kRow] + *reinterpret_cast<const Sum*>(rows[kRow] + step) * columns), ...);
  }
  ((Eigen::Map<Lanes>(tile.data() + kRow * kTileColumns) = sums[kRow]), ...);
}

/// Inlines all that `work` calls, so that its values can stay in registers.
template <class Work>
[[gnu::noinline, gnu::flatten]] void flattened(Work work) {
  work();
}

/// tile[r][c] = the sum over k of sources[r][k] * panel[k][c], for the first `rows` at least. A
/// row's values lie at the byte offsets `steps` if kScattered, and side by side otherwise.
template <class Sum, bool kScattered>
void multiply_tile(Tile<Sum>& tile, std::int64_t rows, const TileRows& sources,
                   const std::int64_t* steps, const Sum* panel, std::int64_t depth) {
  const auto run = [&](auto sequence) {
    flattened([&] { sum_products<Sum, kScattered>(tile, sources, steps, panel, depth, sequence); });
  };
  if (rows > 4) return run(std::make_integer_sequence<int, kTileRows>{});
  if (rows > 2) return run(std::make_integer_sequence<int, 4>{});
  run(std::make_integer_sequence<int, 2>{});
}

/// The same for a class, which may count or record its operations, and so gets none to spare.
template <class Sum>
void multiply_objects(Tile<Sum>& tile, std::int64_t rows, std::int64_t columns,
                      const TileRows& sources, const Sum* panel, std::int64_t depth) {
  for (std::int64_t r = 0; r < rows; ++r) {
    const auto* row = reinterpret_cast<const Sum*>(sources[r]);
    for (std::int64_t c = 0; c < columns; ++c) {
      Sum sum = row[0] * panel[c];
      for (std::int64_t k = 1; k < depth; ++k) sum = sum + row[k] * panel[k * kTileColumns + c];
      tile[r * kTileColumns + c] = std::move(sum);
    }
  }
}

}  // namespace opal::kernels
