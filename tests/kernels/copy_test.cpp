#include "tests/kernels/fixture.h"

namespace opal::kernels {
namespace {

class Copy : public KernelTest {
 protected:
  void check(Format to_format, Format from_format, bool accumulate) {
    const Index extents = random_extents(between(0, 5), accumulate ? 100 : 4000);
    Tensor from = random_tensor(from_format, broadcast(extents), 0, accumulate ? 1 : 100, true);
    Tensor to =
        random_tensor(to_format, accumulate ? broadcast(extents) : extents, 0, 9, accumulate);
    std::vector<CopyLoop> loops;
    for (std::size_t d = 0; d < extents.size(); ++d) {
      loops.push_back({extents[d], to.stride(d), from.stride(d)});
    }
    kernels().copy({to.data(), from.data(), to_format, from_format, loops, accumulate});
    for_each_index(extents,
                   [&](const Index& i) { to.at(i) = from.at(i) + (accumulate ? to.at(i) : 0); });
    ASSERT_TRUE(to.matches()) << testing::PrintToString(extents);
  }

  template <class To, class From>
  To cast(From from, Format from_format, Format to_format) {
    To to{};
    kernels().copy({address(&to), address(&from), to_format, from_format, {}});
    return to;
  }
};
OPAL_ON_EVERY_BUILD(Copy);

TEST_P(Copy, MovesEveryFormat) {
  for (int i = 0; i < 1500; ++i) {
    const auto format = one_in(2) ? Format::float32 : static_cast<Format>(between(0, 10));
    check(format, format, false);
  }
}

TEST_P(Copy, ConvertsAndAccumulatesBetweenAllFormats) {
  for (int i = 0; i < 800; ++i) {
    check(static_cast<Format>(i % 10), static_cast<Format>(i / 10 % 10), i >= 400);
  }
}

TEST_P(Copy, ConvertsEdgeValues) {
  using enum Format;
  EXPECT_EQ(cast<std::int64_t>(NAN, float32, int64), INT64_MIN);
  EXPECT_EQ(cast<std::int64_t>(1e300, float64, int64), INT64_MIN);
  EXPECT_EQ(cast<std::int32_t>(-2.9F, float32, int32), -2);
  EXPECT_EQ(cast<std::int8_t>(200, int32, int8), -56);
  EXPECT_EQ(cast<std::uint8_t>(256, int32, boolean), 1);
  EXPECT_EQ(cast<std::uint8_t>(1e-300, float64, boolean), 1);
  EXPECT_EQ(cast<std::uint8_t>(NAN, float32, boolean), 1);
  EXPECT_EQ(cast<double>((1LL << 53) - 1, int64, float64), 0x1p53 - 1);
  EXPECT_EQ(cast<std::uint16_t>(2049.0F, float32, float16), 0x6800);  // Ties go to even.
  EXPECT_EQ(cast<std::uint16_t>(2051.0F, float32, float16), 0x6802);
  EXPECT_EQ(cast<std::uint16_t>(65520.0F, float32, float16), 0x7c00);
  EXPECT_EQ(cast<std::uint16_t>(0x1p-24F, float32, float16), 1);
  EXPECT_EQ(cast<std::uint16_t>(257.0F, float32, bfloat16), 0x4380);
  EXPECT_EQ(cast<std::uint16_t>(259.0F, float32, bfloat16), 0x4382);
  EXPECT_EQ(cast<std::uint16_t>(0x1p-133F, float32, bfloat16), 1);
  EXPECT_EQ(cast<std::uint32_t>(0x7f800001U, float32, float32), 0x7f800001U);
}

}  // namespace
}  // namespace opal::kernels
