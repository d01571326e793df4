// The systolic array's kernel: a blocked matrix product over arbitrary loop nests.
//
// Eigen's own product wants two strides per operand, and packs both. Convolution windows would
// have to be copied out first, only to be packed again. Here tables of offsets stand in for the
// strides: one operand is packed straight from its loops, and float32 rows are not copied at all.
#pragma once

#include <Eigen/Core>
#include <vector>

#include "kernels/formats.h"
#include "kernels/matmul_shape.h"
#include "kernels/matmul_tile.h"
#include "kernels/matvec.h"

namespace opal::kernels {

template <class Sum>
struct MatmulScratch {
  std::vector<Sum, Eigen::aligned_allocator<Sum>> panels, rows;
  std::vector<std::int64_t> offsets;
  Tile<Sum> tile;
};

/// One job whose operands have the format kFormat, summed in `Sum`.
template <class Policy, Format kFormat, class Sum>
class MatmulRun {
 public:
  MatmulRun(const Policy& policy, const MatmulShape& shape, MatmulScratch<Sum>& scratch)
      : policy_(policy),
        shape_(shape),
        tile_(scratch.tile),
        depth_block_(even_block(shape.depth.points(), kDepthBlock)),
        column_block_(kTileColumns * even_block(divide_up(shape.columns.points(), kTileColumns),
                                                std::clamp<std::int64_t>(
                                                    kPacked / depth_block_ / kTileColumns, 1, 64))),
        row_block_(std::min(shape.rows.points(), kRowBlock)),
        panels_(reserve(scratch.panels, depth_block_ * column_block_)),
        packed_rows_(reserve(scratch.rows, kDirect ? 0 : depth_block_ * kTileRows)),
        row_steps_(reserve(scratch.offsets, 2 * (depth_block_ + column_block_ + row_block_))),
        column_steps_(row_steps_ + depth_block_),
        column_sources_(column_steps_ + depth_block_),
        column_results_(column_sources_ + column_block_),
        row_sources_(column_results_ + column_block_),
        row_results_(row_sources_ + row_block_) {}

  void run(std::byte* result, bool accumulate) {
    const std::int64_t depth = shape_.depth.points();
    const std::int64_t columns = shape_.columns.points();
    for (std::int64_t column = 0; column < columns; column += column_block_) {
      columns_ = std::min(column_block_, columns - column);
      shape_.columns.tabulate(Shape::kColumnOperand, column, columns_, column_sources_);
      shape_.columns.tabulate(Shape::kResult, column, columns_, column_results_);
      for (std::int64_t at = 0; at < columns_; at += kTileColumns) {
        dense_results_[at / kTileColumns] =
            at + kTileColumns <= columns_ && is_dense(column_results_ + at, kTileColumns);
      }
      for (std::int64_t step = 0; step < depth; step += depth_block_) {
        depth_ = std::min(depth_block_, depth - step);
        add_ = accumulate || step > 0;
        shape_.depth.tabulate(Shape::kRowOperand, step, depth_, row_steps_);
        shape_.depth.tabulate(Shape::kColumnOperand, step, depth_, column_steps_);
        shape_.batch.for_each(0, [&](const Shape::Loops::Offsets& at) {
          pack_columns(shape_.column_operand + at[Shape::kColumnOperand]);
          multiply_block(shape_.row_operand + at[Shape::kRowOperand], result + at[Shape::kResult]);
        });
      }
    }
  }

 private:
  using Shape = MatmulShape;
  static constexpr bool kDirect = kInPlace<Policy> && kFormat == Format::float32;
  // Partial sums pass through C between blocks, which would round a scalar type's accumulator.
  static constexpr std::int64_t kDepthBlock = kInPlace<Policy> ? 384 : 65536;
  static_assert(kFormat != Format::int8 || kDepthBlock <= 1024, "float32 must sum int8 exactly");
  static constexpr std::int64_t kPacked = 64 * 1024;  // Values, to stay in the L2 cache.
  static constexpr std::int64_t kRowBlock = 512 * kTileRows;

  template <class Vector>
  static auto* reserve(Vector& vector, std::int64_t size) {
    if (std::ssize(vector) < size) vector.resize(static_cast<std::size_t>(size));
    return vector.data();
  }

  Sum operand(const std::byte* from) const {
    if constexpr (kFormat == Format::float32) {
      return static_cast<Sum>(load<kFormat, typename Policy::Real>(policy_, from));
    } else {
      return load<kFormat, Sum>(policy_, from);
    }
  }

  void pack_columns(const std::byte* from) {
    for (std::int64_t at = 0; at < columns_; at += kPacketSize) {
      const std::int64_t lane = at % kTileColumns;
      pack_lanes(panels_ + (at - lane) * depth_ + lane, from, column_sources_ + at,
                 std::min<std::int64_t>(kPacketSize, columns_ - at));
    }
    // The last panel's spare lanes are computed and dropped. Stale denormals would slow them.
    const std::int64_t used = columns_ % kTileColumns;
    if (used == 0) return;
    Sum* last = panels_ + (columns_ - used) * depth_;
    for (std::int64_t lane = used; lane < kTileColumns; ++lane) {
      for (std::int64_t k = 0; k < depth_; ++k) last[k * kTileColumns + lane] = Sum(0.0);
    }
  }

  /// Packs up to a vector's worth of columns.
  void pack_lanes(Sum* to, const std::byte* from, const std::int64_t* lanes, std::int64_t count) {
    const std::int64_t depth = depth_;
    const std::int64_t* steps = column_steps_;
    if (count == kPacketSize && is_dense(lanes, count, size_of(kFormat))) {
      for (std::int64_t k = 0; k < depth; ++k, to += kTileColumns) {
        const std::byte* run = from + lanes[0] + steps[k];
        OPAL_ELEMENTWISE
        for (int i = 0; i < kPacketSize; ++i) to[i] = operand(run + i * size_of(kFormat));
      }
      return;
    }
    std::array<const std::byte*, kPacketSize> sources;
    for (int i = 0; i < kPacketSize; ++i) sources[i] = from + lanes[i < count ? i : 0];
    for (std::int64_t k = 0; k < depth;) {
      if (kDirect && k + kPacketSize <= depth && is_dense(steps + k, kPacketSize)) {
        transpose_square([&](int i) { return to + (k + i) * kTileColumns; },
                         [&](int i) { return sources[i] + steps[k]; });
        k += kPacketSize;
        continue;
      }
      for (const std::int64_t end = std::min(depth, k + kPacketSize); k < end; ++k) {
        for (int i = 0; i < kPacketSize; ++i)
          to[k * kTileColumns + i] = operand(sources[i] + steps[k]);
      }
    }
  }

  void multiply_block(const std::byte* from, std::byte* result) {
    const std::int64_t rows = shape_.rows.points();
    for (std::int64_t block = 0; block < rows; block += row_block_) {
      const std::int64_t count = std::min(row_block_, rows - block);
      if (std::exchange(tabulated_rows_, block) != block) {
        shape_.rows.tabulate(Shape::kRowOperand, block, count, row_sources_);
        shape_.rows.tabulate(Shape::kResult, block, count, row_results_);
      }
      for (std::int64_t row = 0; row < count; row += kTileRows) {
        multiply_rows(from, result, row, std::min<std::int64_t>(kTileRows, count - row));
      }
    }
  }

  void multiply_rows(const std::byte* from, std::byte* result, std::int64_t first,
                     std::int64_t rows) {
    TileRows sources;
    for (std::int64_t r = 0; r < kTileRows; ++r) {
      const std::int64_t row = r < rows ? r : 0;
      sources[r] = from + row_sources_[first + row];
      if constexpr (!kDirect) {
        Sum* packed = packed_rows_ + row * depth_;
        for (std::int64_t k = 0; r < rows && k < depth_; ++k)
          packed[k] = operand(sources[r] + row_steps_[k]);
        sources[r] = reinterpret_cast<const std::byte*>(packed);
      }
    }
    for (std::int64_t column = 0; column < columns_; column += kTileColumns) {
      const Sum* panel = panels_ + column * depth_;
      if constexpr (std::is_arithmetic_v<Sum>) {
        multiply_tile<Sum, kDirect>(tile_, rows, sources, row_steps_, panel, depth_);
      } else {
        multiply_objects(tile_, rows, std::min<std::int64_t>(kTileColumns, columns_ - column),
                         sources, panel, depth_);
      }
      write_tile(result, first, rows, column);
    }
  }

  void write_tile(std::byte* result, std::int64_t first, std::int64_t rows, std::int64_t column) {
    const std::int64_t count = std::min<std::int64_t>(kTileColumns, columns_ - column);
    const std::int64_t* offsets = column_results_ + column;
    const bool dense = dense_results_[column / kTileColumns];
    const bool add = add_;
    for (std::int64_t r = 0; r < rows; ++r) {
      std::byte* row = result + row_results_[first + r];
      const Sum* sums = tile_.data() + r * kTileColumns;
      if (dense) {
        row += offsets[0];
        OPAL_ELEMENTWISE
        for (int i = 0; i < kTileColumns; ++i) write(row + i * sizeof(Element), sums[i], add);
      } else {
        for (std::int64_t i = 0; i < count; ++i) write(row + offsets[i], sums[i], add);
      }
    }
  }

  void write(std::byte* to, const Sum& sum, bool add) const {
    using Real = typename Policy::Real;
    if constexpr (kFormat == Format::int8) {
      const auto term = static_cast<std::uint32_t>(static_cast<std::int32_t>(sum));
      write_bits(to, add ? read_bits<std::uint32_t>(to) + term : term);
    } else if (add) {
      const auto held = static_cast<Sum>(load<Format::float32, Real>(policy_, to));
      store<Format::float32>(policy_, to, static_cast<Real>(held + sum));
    } else {
      store<Format::float32>(policy_, to, static_cast<Real>(sum));
    }
  }

  const Policy& policy_;
  const Shape& shape_;
  Tile<Sum>& tile_;
  const std::int64_t depth_block_, column_block_, row_block_;
  Sum* const panels_;  // [panel][depth][kTileColumns]
  Sum* const packed_rows_;
  // The current block's offsets: of the steps along the depth, the columns and the rows.
  std::int64_t* const row_steps_;
  std::int64_t* const column_steps_;
  std::int64_t* const column_sources_;
  std::int64_t* const column_results_;
  std::int64_t* const row_sources_;
  std::int64_t* const row_results_;
  std::array<bool, 64> dense_results_{};
  std::int64_t depth_ = 0, columns_ = 0, tabulated_rows_ = -1;
  bool add_ = false;
};

template <Format kFormat, class Policy>
void multiply(const Policy& policy, const MatmulShape& shape, const MatmulJob& job) {
  using Sum = typename Policy::Accumulator;
  with_scratch<MatmulScratch<Sum>, Sum>([&](MatmulScratch<Sum>& scratch) {
    MatmulRun<Policy, kFormat, Sum>(policy, shape, scratch).run(job.c, job.accumulate);
  });
}

template <class Policy>
void run_matmul(const Policy& policy, const MatmulJob& job) {
  const MatmulShape plain(job, false);
  const MatmulShape turned(job, true);
  if (kInPlace<Policy> && job.format == Format::float32 &&
      (try_matvec(plain, job) || try_matvec(turned, job))) {
    return;
  }
  // A scalar type's multiplication need not commute, and may record its operands' order.
  const bool turn = kInPlace<Policy> &&
                    estimate_cycles(turned, kTileColumns) < estimate_cycles(plain, kTileColumns);
  const MatmulShape& shape = turn ? turned : plain;
  switch (job.format) {
    case Format::float32: return multiply<Format::float32>(policy, shape, job);
    case Format::float16: return multiply<Format::float16>(policy, shape, job);
    case Format::bfloat16: return multiply<Format::bfloat16>(policy, shape, job);
    case Format::int8: return multiply<Format::int8>(Float32{}, shape, job);
    default: throw std::invalid_argument("opal: a matmul takes float32, float16, bfloat16 or int8");
  }
}

}  // namespace opal::kernels
