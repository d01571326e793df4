#include "kernels/scalars/rounding_type.h"

#include "kernels/matmul_shape.h"

namespace opal::kernels {
namespace {

/// The float32 kernels, with an array that rounds after every exact multiply-add.
class NarrowSums final : public Arithmetic {
 public:
  explicit NarrowSums(NumberFormat accumulator) : accumulator_(accumulator) {}

  std::string_view name() const override { return "narrow sums"; }
  void copy(const CopyJob& job) const override { native_arithmetic().copy(job); }
  void vector(const VectorJob& job) const override { native_arithmetic().vector(job); }

  void matmul(const MatmulJob& job) const override {
    if (job.format != Format::float32) return native_arithmetic().matmul(job);
    const Shape shape(job, false);
    const auto sources = offsets(shape.columns, Shape::kColumnOperand);
    const auto results = offsets(shape.columns, Shape::kResult);
    std::vector<float> sums(results.size());
    shape.batch.for_each(0, [&](const Offsets& batch) {
      shape.rows.for_each(0, [&](const Offsets& row) {
        const std::byte* a = job.a + batch[Shape::kRowOperand] + row[Shape::kRowOperand];
        const std::byte* b = job.b + batch[Shape::kColumnOperand];
        std::byte* c = job.c + batch[Shape::kResult] + row[Shape::kResult];
        for (std::size_t n = 0; n < sums.size(); ++n) {
          sums[n] = job.accumulate ? read_bits<float>(c + results[n]) : 0;
        }
        shape.depth.for_each(0, [&](const Offsets& step) {
          add_products(sums, read_bits<float>(a + step[Shape::kRowOperand]),
                       b + step[Shape::kColumnOperand], sources);
        });
        for (std::size_t n = 0; n < sums.size(); ++n) write_bits(c + results[n], sums[n]);
      });
    });
  }

 private:
  using Shape = MatmulShape;
  using Offsets = Shape::Loops::Offsets;

  static std::vector<std::int64_t> offsets(const Shape::Loops& loops, std::size_t stream) {
    std::vector<std::int64_t> table(loops.points());
    loops.tabulate(stream, 0, loops.points(), table.data());
    return table;
  }

  void add_products(std::span<float> sums, double factor, const std::byte* row,
                    std::span<const std::int64_t> sources) const {
    for (std::size_t n = 0; n < sums.size(); ++n) {
      sums[n] = accumulator_.round(sums[n] + factor * read_bits<float>(row + sources[n]));
    }
  }

  NumberFormat accumulator_;
};

class RoundingType final : public ScalarType {
 public:
  RoundingType(std::string name, NumberFormat format, std::optional<NumberFormat> accumulator)
      : ScalarType(std::move(name)), format_(format), narrow_sums_(accumulator) {}

  const Arithmetic& arithmetic() const override {
    return narrow_sums_ ? *narrow_sums_ : native_arithmetic();
  }

  void store(const CopyJob& job) const override {
    native_arithmetic().copy(job);
    if (job.to_format != Format::float32) return;
    Nest<1> loops;
    for (const CopyLoop& loop : job.loops) loops.push({loop.extent, {loop.to_stride}});
    loops.merge();
    const auto row = loops.inner();
    loops.for_each(1, [&](const Nest<1>::Offsets& at) {
      for (std::int64_t i = 0; i < row.extent; ++i) {
        std::byte* element = job.to + at[0] + i * row.strides[0];
        write_bits(element, format_.round(read_bits<float>(element)));
      }
    });
  }

  void lift(const CopyJob& job) const override { store(job); }
  Element encode(float value) const override { return Float32::store(format_.round(value)); }
  float decode(Element element) const override { return Float32::load(element); }

 private:
  NumberFormat format_;
  std::optional<NarrowSums> narrow_sums_;
};

}  // namespace

std::unique_ptr<ScalarType> make_rounding_type(std::string name, NumberFormat format,
                                               std::optional<NumberFormat> accumulator) {
  return std::make_unique<RoundingType>(std::move(name), format, accumulator);
}

}  // namespace opal::kernels
