#include <gmock/gmock.h>

#include <cfloat>

#include "sim/spec/vector_isa.h"
#include "tests/kernels/fixture.h"

namespace opal::kernels {
namespace {

using Reals = std::vector<float>;
using Integers = std::vector<std::int64_t>;
constexpr float kInf = INFINITY;

class Functions : public KernelTest {
 protected:
  template <class In, class Out = In>
  static std::vector<Out> apply(std::string_view name, std::vector<In> a, std::vector<In> b = {}) {
    constexpr bool kReal = std::is_same_v<In, float>;
    const Format format = kReal ? Format::float32 : Format::int64;
    b.resize(a.size());
    std::vector<Out> out(a.size());
    const std::array inputs{row_of(a, format), row_of(b, format)};
    const Instruction instruction{find_function(name), kReal, {0, 1, 1}};
    kernels().vector({{1, 1, 1, 1, std::ssize(a)},
                      row_of(out, std::is_same_v<Out, float> ? Format::float32 : Format::int64),
                      inputs,
                      {},
                      {&instruction, 1},
                      kResult0});
    return out;
  }
  static Reals reals(std::string_view name, const Reals& a, const Reals& b = {}) {
    return apply(name, a, b);
  }
  static Integers integers(std::string_view name, const Integers& a, const Integers& b = {}) {
    return apply(name, a, b);
  }
};
OPAL_ON_EVERY_BUILD(Functions);

auto Are(const Reals& expected) {
  return testing::Pointwise(testing::NanSensitiveFloatEq(), expected);
}

TEST_P(Functions, ExistInEveryDomainOfTheInstructionSet) {
  for (const VectorOpInfo& op : kVectorOps) {
    if (op.signature != Signature::integer && op.signature != Signature::integer_to_real) {
      EXPECT_NO_THROW(reals(op.name, {1}, {2})) << op.name;
    }
    if (op.signature != Signature::real) {
      EXPECT_NO_THROW(integers(op.name, {1}, {2})) << op.name;
    }
  }
  EXPECT_THROW(find_function("cube"), std::invalid_argument);
}

TEST_P(Functions, AreWithinThreeUlpOverTheWholeRange) {
  Reals x{0,       -0.0F,        kInf, -kInf,  NAN,    FLT_MAX, -FLT_MAX,
          FLT_MIN, FLT_TRUE_MIN, 1,    88.72F, 88.73F, -103.9F};
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 16411) {
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  const std::vector<std::pair<const char*, double (*)(double)>> references{
      {"exp", std::exp},
      {"log", std::log},
      {"tanh", std::tanh},
      {"erf", std::erf},
      {"sqrt", std::sqrt},
      {"sin", std::sin},
      {"cos", std::cos},
      {"tan", std::tan},
      {"asin", std::asin},
      {"acos", std::acos},
      {"atan", std::atan},
      {"expm1", std::expm1},
      {"log1p", std::log1p},
      {"floor", std::floor},
      {"ceil", std::ceil},
      {"trunc", std::trunc},
      {"round", std::nearbyint},
      {"abs", std::fabs},
      {"rsqrt", [](double v) { return 1 / std::sqrt(v); }},
      {"sigmoid", [](double v) { return 1 / (1 + std::exp(-v)); }}};
  for (const auto& [name, reference] : references) {
    const Reals y = reals(name, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = reference(x[i]);
      const auto rounded = static_cast<float>(exact);
      const double ulp = std::ldexp(1.0, std::max(std::ilogb(rounded), -126) % 256 - 23);
      const bool right = std::isnan(exact) ? std::isnan(y[i])
                         : std::isinf(rounded) || exact == 0
                             ? y[i] == rounded && std::signbit(y[i]) == std::signbit(rounded)
                             : std::abs(y[i] - exact) <= 3 * ulp;
      ASSERT_TRUE(right) << name << '(' << x[i] << ") = " << y[i] << ", off by "
                         << (y[i] - exact) / ulp;
    }
  }
}

TEST_P(Functions, TreatRealsAsPyTorchDoes) {
  EXPECT_THAT(reals("minimum", {NAN, 1, 1}, {1, NAN, -kInf}), Are({NAN, NAN, -kInf}));
  EXPECT_THAT(reals("maximum", {NAN, 1, 1}, {1, NAN, -kInf}), Are({NAN, NAN, 1}));
  EXPECT_THAT(reals("floor_divide", {7, -7, 1, 1, -1, kInf}, {2, 2, 0.1F, 0, kInf, 2}),
              Are({3, -4, 9, kInf, -1, NAN}));
  EXPECT_THAT(reals("remainder", {7, -7, 1, -1}, {-2, 2, 0, kInf}), Are({-1, 1, NAN, kInf}));
  EXPECT_THAT(reals("fmod", {7, -7}, {-2, 2}), Are({1, -1}));
  EXPECT_THAT(reals("power", {-2, -2, NAN}, {3, 0.5F, 0}), Are({-8, NAN, 1}));
  EXPECT_THAT(reals("atan2", {1}, {-1}), Are({2.35619449F}));
  EXPECT_THAT(reals("subtract", {1}, {3}), Are({-2}));
  EXPECT_THAT(reals("divide", {1, 0}, {4, 0}), Are({0.25F, NAN}));
  const Reals a{1, 1, 2, NAN};
  const Reals b{1, 2, 1, NAN};
  EXPECT_THAT(reals("equal", a, b), Are({1, 0, 0, 0}));
  EXPECT_THAT(reals("not_equal", a, b), Are({0, 1, 1, 1}));
  EXPECT_THAT(reals("less", a, b), Are({0, 1, 0, 0}));
  EXPECT_THAT(reals("less_equal", a, b), Are({1, 1, 0, 0}));
}

TEST_P(Functions, TreatIntegersAsPyTorchDoes) {
  const Integers a{7, -7, 7, -7, INT64_MIN};
  const Integers b{2, 2, -2, -2, -1};
  EXPECT_EQ(integers("divide", a, b), (Integers{3, -3, -3, 3, INT64_MIN}));
  EXPECT_EQ(integers("floor_divide", a, b), (Integers{3, -4, -4, 3, INT64_MIN}));
  EXPECT_EQ(integers("remainder", a, b), (Integers{1, 1, -1, -1, 0}));
  EXPECT_EQ(integers("fmod", a, b), (Integers{1, -1, 1, -1, 0}));
  EXPECT_EQ(integers("add", a, b), (Integers{9, -5, 5, -9, INT64_MAX}));
  EXPECT_EQ(integers("abs", a), (Integers{7, 7, 7, 7, INT64_MIN}));
  EXPECT_EQ(integers("power", {3, 2, 1, -1, -1, 0, 2}, {4, -1, -5, -3, -2, 0, 64}),
            (Integers{81, 0, 1, -1, 1, 1, 0}));
  EXPECT_EQ(integers("shift_left", {1, 1, 1}, {63, 64, -1}), (Integers{INT64_MIN, 0, 0}));
  EXPECT_EQ(integers("shift_right", {-8, -8, 8}, {1, 64, -1}), (Integers{-4, -1, 0}));
  EXPECT_EQ(integers("bit_and", {6}, {3}), Integers{2});
  EXPECT_EQ(integers("bit_or", {6}, {3}), Integers{7});
  EXPECT_EQ(integers("bit_xor", {6}, {3}), Integers{5});
}

TEST_P(Functions, ErrorsGiveTheValues) {
  using testing::HasSubstr;
  using testing::ThrowsMessage;
  EXPECT_THAT(
      [] {
        integers("check_index", {6, 12}, {7, 7});
      },
      ThrowsMessage<ArithmeticError>(HasSubstr("index 12 is out of bounds for size 7")));
  EXPECT_THROW(integers("check_index", {-1}, {7}), ArithmeticError);
  for (const char* name : {"divide", "floor_divide", "remainder", "fmod"}) {
    EXPECT_THAT([&] { integers(name, {5}, {0}); },
                ThrowsMessage<ArithmeticError>(HasSubstr("5 by zero")));
  }
}

TEST_P(Functions, RandomIsUniformAndIndependentAcrossCountersAndKeys) {
  constexpr int kDraws = 1 << 16;
  Integers counters(kDraws + 1);
  std::iota(counters.begin(), counters.end(), 0);
  const Reals first = apply<std::int64_t, float>("random", counters, Integers(kDraws + 1, 0));
  const Reals second = apply<std::int64_t, float>("random", counters, Integers(kDraws + 1, 1));
  std::array<int, 512> cells{};
  const auto eighth = [](float u) { return static_cast<std::size_t>(u * 8); };
  for (int i = 0; i < kDraws; ++i) {
    ++cells.at(eighth(first[i]) * 64 + eighth(first[i + 1]) * 8 + eighth(second[i]));
  }
  double chi_square = 0;
  for (const int count : cells)
    chi_square += std::pow(count - kDraws / 512.0, 2) / (kDraws / 512.0);
  EXPECT_NEAR(chi_square, 511, 5 * std::sqrt(2 * 511));
}

}  // namespace
}  // namespace opal::kernels
