#include <gtest/gtest.h>

#include <stdexcept>
#include <utility>

#include "csrc/layout/placement.h"
#include "tests/layout/random_case.h"

namespace opal {
namespace {

constexpr std::size_t kNoLimit = SIZE_MAX;

/// Each (tile offset, offset) that the blocks visit, sorted.
auto visits(const std::vector<StridedBlock>& blocks) {
  std::vector<std::pair<std::int64_t, std::int64_t>> all;
  for (const StridedBlock& block : blocks) {
    for (std::int64_t n = 0;; ++n) {
      std::int64_t rest = n, tile_offset = block.tile_offset, offset = block.offset;
      for (const StridedLoop& loop : block.loops) {
        tile_offset += rest % loop.extent * loop.tile_stride;
        offset += rest % loop.extent * loop.stride;
        rest /= loop.extent;
      }
      if (rest > 0) break;
      all.emplace_back(tile_offset, offset);
    }
  }
  std::ranges::sort(all);
  return all;
}

/// A box of the natural view, copied to a dense tile.
StridedBlock box(const Placement& placement, const Dims& start, const Dims& extents) {
  StridedBlock block;
  std::int64_t stride = placement.element_bytes(), tile_stride = stride;
  for (std::size_t d = start.size(); d-- > 0;) {
    block.offset += start[d] * stride;
    block.loops.push_back({extents[d], stride, tile_stride});
    stride *= placement.shape()[d];
    tile_stride *= extents[d];
  }
  return block;
}

StridedBlock random_box(Random& random, const Placement& placement) {
  Dims start, extents;
  for (const std::int64_t size : placement.shape()) {
    const bool whole = random.one_in(3);
    start.push_back(whole ? 0 : random.between(0, size - 1));
    extents.push_back(whole ? size : random.between(1, size - start.back()));
  }
  return box(placement, start, extents);
}

/// Any as_strided view, possibly of narrower elements.
StridedBlock random_view(Random& random, const Placement& placement) {
  const std::int64_t width = std::max<std::int64_t>(
      placement.element_bytes() >> (random.one_in(3) ? random.between(1, 3) : 0), 1);
  const std::int64_t count = placement.logical_bytes() / width;
  const std::int64_t first = random.between(0, count / 2);
  StridedBlock block{first * width, random.between(0, 64), {}};
  std::int64_t room = count - 1 - first, tile_stride = width;
  for (auto n = random.between(0, 4); n > 0; --n) {
    const std::int64_t stride = random.between(0, random.one_in(2) ? 3 : room / 2 + 1);
    const std::int64_t most =
        std::min(stride == 0 ? 3 : room / stride + 1, 600 * width / tile_stride);
    const std::int64_t extent = random.between(1, std::max<std::int64_t>(most, 1));
    block.loops.push_back({extent, stride * width, random.one_in(10) ? 0 : tile_stride});
    room -= (extent - 1) * stride;
    tile_stride *= extent + random.between(0, 1);
  }
  return block;
}

std::size_t count_blocks(const Placement& placement, const StridedBlock& block) {
  return placement.split(block, kNoLimit).value().size();
}

TEST(Simplify, DropsOrdersAndMerges) {
  StridedBlock block{8, 16, {{4, 4, 4}, {1, 7, 7}, {2, 48, 100}, {3, 16, 16}, {5, 0, 200}}};
  simplify(block);
  EXPECT_EQ(block, (StridedBlock{8, 16, {{2, 48, 100}, {12, 4, 4}, {5, 0, 200}}}));
}

TEST(Split, ReachesTheBytesThatTheRulesGive) {
  Random random(3);
  for (int trial = 0; trial < 1500; ++trial) {
    const RandomCase c(random);
    SCOPED_TRACE(c.spec + " " + testing::PrintToString(c.shape));
    const Placement placement(Layout::parse(c.spec), c.shape, c.element_bytes);
    for (int view = 0; view < 4; ++view) {
      const StridedBlock logical = (view == 0 ? random_box : random_view)(random, placement);
      auto expected = visits({logical});
      for (auto& [tile_offset, offset] : expected) {
        offset = c.offsets[offset / c.element_bytes] * c.element_bytes + offset % c.element_bytes;
      }
      std::ranges::sort(expected);

      const auto blocks = placement.split(logical, kNoLimit).value();
      ASSERT_EQ(visits(blocks), expected);
      ASSERT_EQ(placement.split(logical, blocks.size()), blocks);
      ASSERT_FALSE(placement.split(logical, blocks.size() - 1));
      ASSERT_TRUE(!placement.is_identity() || blocks.size() == 1);
      for (const StridedBlock& block : blocks) {
        StridedBlock again = block;
        simplify(again);
        ASSERT_EQ(again, block);
      }
    }
  }
}

TEST(Split, AlignedBoxesAreOneBlock) {
  const Placement blocked(Layout::parse("NCHW16c"), {2, 70, 7, 9}, 4);
  EXPECT_EQ(count_blocks(blocked, box(blocked, {0, 16, 1, 2}, {2, 48, 5, 6})), 1);
  EXPECT_EQ(count_blocks(blocked, box(blocked, {0, 0, 0, 0}, {2, 64, 7, 9})), 1);
  const Placement weights(Layout::parse("OIHW4i16o4i"), {64, 64, 3, 3}, 1);
  EXPECT_EQ(count_blocks(weights, box(weights, {16, 16, 0, 0}, {32, 48, 3, 3})), 1);
  const Placement tiles(Layout::parse("...MK -> ... K M 16m 16k"), {2, 3, 100, 100}, 2);
  EXPECT_EQ(count_blocks(tiles, box(tiles, {0, 0, 32, 16}, {2, 3, 64, 80})), 1);
}

TEST(Split, RaggedBoxesTakeThreeBlocksPerBlockedDimension) {
  const std::pair<const char*, std::size_t> cases[] = {
      {"acb", 1},   {"ABC -> B@8+1 A C", 1}, {"aBc4b", 3},   {"abC8c", 3},
      {"Acb4a", 3}, {"aBC4b4c", 9},          {"aCB3b8c", 9}, {"ABC2a4c3b", 27}};
  Random random(4);
  for (const auto& [spec, most] : cases) {
    for (int trial = 0; trial < 1000; ++trial) {
      const Dims shape = {random.between(1, 24), random.between(1, 24), random.between(1, 24)};
      const Placement placement(Layout::parse(spec), shape, 4);
      ASSERT_LE(count_blocks(placement, random_box(random, placement)), most)
          << spec << " " << testing::PrintToString(shape);
    }
  }
}

TEST(Split, CutsAtBlockBoundaries) {
  // Channels 5 to 69 of 10 pixels: a head of 11, three whole blocks and a tail of 6.
  const Placement placement(Layout::parse("NCW16c"), {1, 80, 10}, 1);
  const std::vector<StridedBlock> expected = {{5, 0, {{10, 16, 1}, {11, 1, 10}}},
                                              {160, 110, {{3, 160, 160}, {10, 16, 1}, {16, 1, 10}}},
                                              {640, 590, {{10, 16, 1}, {6, 1, 10}}}};
  EXPECT_EQ(placement.split(box(placement, {0, 5, 0}, {1, 65, 10}), kNoLimit), expected);
}

TEST(Split, ARangeOfFlattenedPixelsIsOneBlock) {
  const StridedBlock pixels{(16 * 63 + 5) * 4, 0, {{32, 63 * 4, 4}, {50, 4, 128}}};
  for (const char* spec : {"plain", "NHWC", "NCHW16c"}) {
    EXPECT_EQ(count_blocks({Layout::parse(spec), {2, 70, 7, 9}, 4}, pixels), 1) << spec;
  }
}

TEST(Split, WorkDoesNotGrowWithTheTensor) {
  constexpr std::int64_t kSide = 1 << 28;
  const Placement placement(Layout::parse("MK16m16k"), {kSide, kSide}, 1);
  EXPECT_EQ(count_blocks(placement, {0, 0, {{kSide * kSide, 1, 1}}}), 1);
  EXPECT_EQ(count_blocks(placement, {0, 0, {{kSide, kSide + 1, 1}}}), 1);  // The diagonal.
  EXPECT_FALSE(placement.split({0, 0, {{kSide, kSide / 3, 1}}}, 64));
}

TEST(Split, EmptyBlocksGiveNothingAndStrayOnesThrow) {
  const Placement placement(Layout::parse("KM"), {4, 4}, 1);
  EXPECT_EQ(count_blocks(placement, {99, 0, {{0, 1, 1}}}), 0);
  const std::vector<StridedBlock> stray = {{16, 0, {}},
                                           {-1, 0, {}},
                                           {1, 0, {{16, 1, 1}}},
                                           {8, 0, {{2, -1, 1}}},
                                           {0, 0, {{INT64_MAX, INT64_MAX, 1}}}};
  for (const StridedBlock& block : stray) {
    EXPECT_THROW(placement.split(block, kNoLimit), std::out_of_range);
  }
}

}  // namespace
}  // namespace opal
