#include "csrc/layout/placement.h"

#include <gmock/gmock.h>

#include <stdexcept>

#include "tests/layout/random_case.h"

namespace opal {
namespace {

Placement place(const char* spec, const Dims& shape, std::int64_t element_bytes = 4) {
  return {Layout::parse(spec), shape, element_bytes};
}

auto refuses(const char* reason) {
  return testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(reason));
}

TEST(Placement, DocumentedExample) {
  const Placement placement = place("MK -> M K 2m 2k", {3, 5});
  EXPECT_EQ(placement.offset_of(Dims{2, 3}), 17);
  EXPECT_EQ(placement.token_extents(), (Dims{2, 3, 2, 2}));
  EXPECT_EQ(placement.token_strides(), (Dims{12, 4, 2, 1}));
}

TEST(Placement, FollowsTheRulesOnRandomLayouts) {
  Random random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const RandomCase c(random);
    SCOPED_TRACE(c.spec + " " + testing::PrintToString(c.shape));
    const Placement placement(Layout::parse(c.spec), c.shape, c.element_bytes);
    ASSERT_EQ(placement.layout(), Layout::parse(placement.layout().str()));
    ASSERT_EQ(placement.logical_bytes(), std::ssize(c.offsets) * c.element_bytes);
    ASSERT_EQ(placement.physical_bytes(), c.span * c.element_bytes);
    ASSERT_EQ(placement.is_identity(),
              c.span == std::ssize(c.offsets) && std::ranges::is_sorted(c.offsets));

    Dims index(c.shape.size());
    for (const std::int64_t offset : c.offsets) {
      ASSERT_EQ(placement.offset_of(index), offset);
      for (std::size_t d = index.size(); d-- > 0 && ++index[d] == c.shape[d];) index[d] = 0;
    }
  }
}

TEST(Placement, PlainIsTheLogicalBuffer) {
  const Placement placement = place("plain", {2, 3, 5});
  EXPECT_TRUE(placement.is_identity());
  EXPECT_EQ(placement.physical_bytes(), 120);
  EXPECT_EQ(placement.offset_of(Dims{1, 2, 3}), 28);
  EXPECT_EQ(place("plain", {}).physical_bytes(), 4);
  EXPECT_EQ(place("plain", {}, 1).offset_of({}), 0);
}

TEST(Placement, EmptyTensorsTakeNoBytes) {
  EXPECT_EQ(place("plain", {3, 0}).physical_bytes(), 0);
  EXPECT_EQ(place("MK -> M@32+1 K", {3, 0}).physical_bytes(), 0);
  EXPECT_EQ(place("...K -> K+1 ... 4k", {0, 2, 3}).physical_bytes(), 0);
}

TEST(Placement, RefusesWhatDoesNotFit) {
  EXPECT_THAT(
      [] {
        place("NCHW16c", {8, 768});
      },
      refuses("opal: layout \"NCHW -> N C H W 16c\" needs 4 dimensions, but the tensor has "
              "shape [8, 768]"));
  EXPECT_THAT([] { place("...MK -> ... K M", {8}); }, refuses("needs at least 2 dimensions"));
  EXPECT_THAT([] { place("plain", {2, -1}); }, refuses("negative size"));
  EXPECT_THAT([] { place("plain", {2}, 0); }, refuses("at least 1 byte"));
  for (const Dims& index : {Dims{2, 0}, Dims{0, -1}, Dims{0}}) {
    EXPECT_THROW(place("KM", {2, 3}).offset_of(index), std::out_of_range);
  }
}

TEST(Placement, RefusesSizesThatOverflow) {
  EXPECT_THAT([] { place("plain", {1LL << 32, 1LL << 32}); }, refuses("overflows"));
  EXPECT_THAT([] { place("K -> K 4k", {INT64_MAX}); }, refuses("overflows"));
  EXPECT_THAT([] { place("MK4294967296m4294967296k", {1, 1}); }, refuses("overflows"));
  EXPECT_THAT([] { place("MK -> M@1099511627776 K", {1 << 20, 1}); }, refuses("overflows"));
  EXPECT_EQ(place("MK -> M@1099511627776 K", {1 << 19, 1}).physical_bytes(), Placement::kMaxBytes);
}

}  // namespace
}  // namespace opal
