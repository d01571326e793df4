#include "tests/kernels/fixture.h"

namespace opal::kernels {
namespace {

std::int64_t combine(Reduction reduction, std::int64_t a, std::int64_t b) {
  switch (reduction) {
    case Reduction::sum: return a + b;
    case Reduction::product: return a * b;
    case Reduction::minimum: return std::min(a, b);
    case Reduction::maximum: return std::max(a, b);
    default: return b;
  }
}

Operand operand(Tensor& tensor) {
  Operand result{tensor.data(), 0, tensor.format, {}};
  for (std::size_t d = 0; d < kLoops; ++d) result.strides[d] = tensor.stride(d);
  return result;
}

class Vector : public KernelTest {
 protected:
  // Computes max(x * y + counter, 1), or x in {-1, 1} for products, which must not overflow.
  void check(Reduction reduction, bool scan) {
    using enum Format;
    const bool reduces = reduction != Reduction::none && !scan;
    const Index extents = random_extents(kLoops, 6000);
    const Format format = pick({float32, float32, int32, int64, float64});
    Tensor out =
        random_tensor(format, reduces ? broadcast(extents) : extents, 1, 9, reduces && one_in(3));
    const bool in_place = reduction == Reduction::none && one_in(4);
    Tensor x = in_place
                   ? out
                   : random_tensor(pick({float32, float32, float16, int64}), extents, -3, 3, true);
    Tensor y = random_tensor(pick({float32, boolean, int8, bfloat16}), broadcast(extents), -3, 3);
    Operand counter{nullptr, -2, int64, {}};
    const auto counted = static_cast<std::size_t>(between(0, kLoops - 1));
    counter.strides[counted] = 1;

    const std::array inputs{operand(in_place ? out : x), operand(y), counter};
    const std::array constants{Constant{false, 0, 1}, Constant{true, -1, 0}};
    const std::array program{
        Instruction{find_function("multiply_add"), one_in(2), {0, 1, 2}},
        Instruction{find_function("maximum"), one_in(2), {kResult0, kMaxInputs}},
        Instruction{find_function("select"), one_in(2), {0, kMaxInputs, kMaxInputs + 1}}};
    const bool signs = reduction == Reduction::product;
    const bool accumulate = reduction != Reduction::none && one_in(2);
    VectorJob job{{},
                  operand(out),
                  inputs,
                  constants,
                  std::span(program).first(signs ? 3 : 2),
                  static_cast<std::uint8_t>(kResult0 + (signs ? 2 : 1)),
                  reduction,
                  scan,
                  accumulate};
    std::copy(extents.begin(), extents.end(), job.extents.begin());
    kernels().vector(job);

    std::vector<bool> started(out.values.size(), accumulate);
    std::int64_t running = 0;
    for_each_index(extents, [&](const Index& i) {
      std::int64_t value = std::max<std::int64_t>(x.at(i) * y.at(i) + i[counted] - 2, 1);
      if (signs) value = x.at(i) != 0 ? 1 : -1;
      if (scan) value = running = i.back() == 0 ? value : combine(reduction, running, value);
      auto seen = started[&out.at(i) - out.values.data()];
      out.at(i) = seen ? combine(reduction, out.at(i), value) : value;
      seen = true;
    });
    ASSERT_TRUE(out.matches()) << testing::PrintToString(extents)
                               << testing::PrintToString(out.strides);
  }
};
OPAL_ON_EVERY_BUILD(Vector);

TEST_P(Vector, MapsLikeNaiveLoops) {
  for (int i = 0; i < 400; ++i) check(Reduction::none, false);
}

TEST_P(Vector, ReducesLikeNaiveLoops) {
  for (int i = 0; i < 800; ++i) check(static_cast<Reduction>(1 + i % 4), false);
}

TEST_P(Vector, ScansLikeNaiveLoops) {
  for (int i = 0; i < 300; ++i) check(static_cast<Reduction>(1 + i % 4), true);
}

TEST_P(Vector, KeepsLongSumsAccurate) {
  constexpr std::int64_t kTerms = 1 << 18;
  for (const std::int64_t columns : {1, 8}) {
    std::vector<float> terms(kTerms * columns, 0.1F);
    std::vector<float> sums(columns);
    Operand input = row_of(terms, Format::float32);
    input.strides[3] = 4 * columns;
    kernels().vector({{1, 1, 1, kTerms, columns},
                      row_of(sums, Format::float32),
                      {&input, 1},
                      {},
                      {},
                      0,
                      Reduction::sum});
    // A running float32 sum would be off by a part in 400.
    for (const float sum : sums) EXPECT_NEAR(sum / (kTerms * 0.1), 1, 1e-6);
  }
}

TEST_P(Vector, NanWinsAReductionFromAnyPlace) {
  for (std::size_t place = 0; place < 50; ++place) {
    std::vector<float> values(50, 1);
    values[place] = NAN;
    const Operand input = row_of(values, Format::float32);
    for (const Reduction reduction : {Reduction::minimum, Reduction::maximum}) {
      float result = 0;
      kernels().vector({{1, 1, 1, 1, 50},
                        {address(&result), 0, Format::float32, {}},
                        {&input, 1},
                        {},
                        {},
                        0,
                        reduction});
      EXPECT_TRUE(std::isnan(result)) << place;
    }
  }
}

TEST_P(Vector, BooleanOutputsTestForZero) {
  std::vector<float> values{0.25F, 0, -0.0F, NAN, 256};
  std::vector<std::uint8_t> truths(5);
  const Operand input = row_of(values, Format::float32);
  kernels().vector({{1, 1, 1, 1, 5}, row_of(truths, Format::boolean), {&input, 1}});
  EXPECT_EQ(truths, (std::vector<std::uint8_t>{1, 0, 0, 1, 1}));
}

}  // namespace
}  // namespace opal::kernels
