// A float32 matrix times a vector. Each element of the matrix is used once, so packing it would
// cost more than the product: Eigen reads it in place.
#pragma once

#include <Eigen/Core>

#include "kernels/gather.h"
#include "kernels/matmul_shape.h"

namespace opal::kernels {

/// For a shape with one row, and one loop each of columns and depth. The matrix has the storage
/// order kOrder, as columns x depth.
template <int kOrder>
void matvec(const MatmulShape& shape, const MatmulJob& job) {
  using Shape = MatmulShape;
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
  using Vector = Eigen::Map<Eigen::VectorXf>;
  constexpr std::int64_t kBlock = 2048;
  struct Scratch {
    std::array<float, kBlock> x, y;
  };
  const Shape::Loops::Loop columns = shape.columns.inner();
  const Shape::Loops::Loop depth = shape.depth.inner();
  const std::int64_t x_stride = depth.strides[Shape::kRowOperand];
  const std::int64_t y_stride = columns.strides[Shape::kResult];
  const Eigen::OuterStride<> pitch(
      (kOrder == Eigen::RowMajor ? columns : depth).strides[Shape::kColumnOperand] / 4);
  with_scratch<Scratch, float>([&](Scratch& scratch) {
    shape.batch.for_each(0, [&](const Shape::Loops::Offsets& at) {
      for (std::int64_t n = 0; n < columns.extent; n += kBlock) {
        Vector y(scratch.y.data(), std::min(kBlock, columns.extent - n));
        std::byte* result = job.c + at[Shape::kResult] + n * y_stride;
        if (job.accumulate) {
          gather(Float32{}, Format::float32, row_transfer(y.size(), 4, y_stride), y.data(), result);
        } else {
          y.setZero();
        }
        for (std::int64_t k = 0; k < depth.extent; k += kBlock) {
          Vector x(scratch.x.data(), std::min(kBlock, depth.extent - k));
          gather(Float32{}, Format::float32, row_transfer(x.size(), 4, x_stride), x.data(),
                 shape.row_operand + at[Shape::kRowOperand] + k * x_stride);
          const std::byte* corner = shape.column_operand + at[Shape::kColumnOperand] +
                                    n * columns.strides[Shape::kColumnOperand] +
                                    k * depth.strides[Shape::kColumnOperand];
          y.noalias() += Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>(
                             reinterpret_cast<const float*>(corner), y.size(), x.size(), pitch) *
                         x;
        }
        scatter(Float32{}, Format::float32, row_transfer(y.size(), y_stride, 4), result, y.data());
      }
    });
  });
}

/// Computes the job and returns true, if it is such a product and Eigen can address its matrix.
inline bool try_matvec(const MatmulShape& shape, const MatmulJob& job) {
  if (shape.rows.depth() > 0 || shape.columns.depth() > 1 || shape.depth.depth() > 1) return false;
  const std::int64_t across = shape.columns.inner().strides[MatmulShape::kColumnOperand];
  const std::int64_t along = shape.depth.inner().strides[MatmulShape::kColumnOperand];
  if (along == 4 && (across > 0 || shape.columns.depth() == 0)) {
    matvec<Eigen::RowMajor>(shape, job);
  } else if (across == 4 && along > 0) {
    matvec<Eigen::ColMajor>(shape, job);
  } else {
    return false;
  }
  return true;
}

}  // namespace opal::kernels
