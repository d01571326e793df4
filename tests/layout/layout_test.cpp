#include "csrc/layout/layout.h"

#include <gmock/gmock.h>

#include <random>
#include <stdexcept>
#include <string>
#include <utility>

namespace opal {
namespace {

using testing::HasSubstr;

std::string error_of(const std::string& spec) {
  try {
    return "parsed as " + Layout::parse(spec).str();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

TEST(Layout, SpellingsHaveOneCanonicalForm) {
  const std::pair<const char*, const char*> cases[] = {
      {" plain\n", "plain"},
      {"... -> ...", "plain"},
      {"NHWC", "NCHW -> N H W C"},
      {"NCHW16c", "NCHW -> N C H W 16c"},
      {"nChw16c", "NCHW -> N C H W 16c"},
      {" N C H W->NCHW\t16c ", "NCHW -> N C H W 16c"},
      {"OIHW4i16o4i", "OIHW -> O I H W 4i 16o 4i"},
      {"OHWI", "OIHW -> O H W I"},
      {"HWIO", "OIHW -> H W I O"},
      {"gOIhw16i16o", "GOIHW -> G O I H W 16i 16o"},
      {"aBcd16b", "ABCD -> A B C D 16b"},
      {"acdb", "ABCD -> A C D B"},
      {"NDHWC", "NCDHW -> N D H W C"},
      {"NWC", "NCW -> N W C"},
      {"KM8m", "MK -> K M 8m"},
      {"...MK->...K M16m16k", "...MK -> ... K M 16m 16k"},
      {"MK -> M @ 32 + 1 K", "MK -> M@32+1 K"},
      {"MK -> M@1+0 K@1+2 08k@4", "MK -> M K+2 8k@4"},
      {"...K -> K ...@8", "...K -> K ...@8"},
  };
  for (const auto& [spec, canonical] : cases) {
    EXPECT_EQ(Layout::parse(spec).str(), canonical);
    EXPECT_EQ(Layout::parse(spec), Layout::parse(canonical)) << spec;
  }
  EXPECT_EQ(Layout::parse("plain"), Layout());
  EXPECT_NE(Layout::parse("NCHW16c"), Layout::parse("NCHW8c"));
  EXPECT_NE(Layout::parse("MK -> M K"), Layout::parse("KM -> M K"));
}

TEST(Layout, FitsItsRank) {
  EXPECT_TRUE(Layout().fits(0));
  EXPECT_TRUE(Layout().fits(7));
  for (std::size_t rank = 0; rank < 7; ++rank) {
    EXPECT_EQ(Layout::parse("NHWC").fits(rank), rank == 4);
    EXPECT_EQ(Layout::parse("...MK -> ... K M").fits(rank), rank >= 2);
  }
}

TEST(Layout, ErrorsUnderlineTheToken) {
  const struct {
    std::string spec, carets, reason;
  } cases[] = {
      {"", "^", "empty"},
      {"MK -> M K 16x", "          ^^^", "X is not a logical dimension"},
      {"MK -> M", " ^", "K is missing"},
      {"MK -> M K M", "          ^", "M appears twice"},
      {"MM -> M", " ^", "M appears twice"},
      {"MK -> M K 0k", "          ^", "a block size must be from 1"},
      {"K -> K 99999999999999999999k", "       " + std::string(20, '^'), "to 1099511627776"},
      {"MK -> M K 16K", "          ^^^", "lower-case"},
      {"MK -> M k", "        ^", "expected a capital"},
      {"MK -> M@0 K", "        ^", "an alignment must be from 1"},
      {"MK -> M+ K", "         ^", "expected a skew"},
      {"M...K -> M K", " ^^^", "must come first"},
      {"...K -> K", "^^^", "... is missing"},
      {"K -> ... K", "     ^^^", "... is not a logical dimension"},
      {"-> M", "^^", "expected the logical dimensions"},
      {"M -> M -> M", "       ^", "expected a capital"},
      {"NCHW16", "    ^^^", "lower-case"},
      {"NCHW4o", "    ^^", "O is not a logical dimension"},
      {"XYZ", "^^^", "no logical order"},
      {"16c", "^^^", "no logical order"},
      {"M \u2192 M", "  ^", "\"M ??? M\""},
  };
  for (const auto& [spec, carets, reason] : cases) {
    EXPECT_THAT(error_of(spec), HasSubstr(reason));
    EXPECT_THAT(error_of(spec), testing::EndsWith("\n  " + carets));
  }
}

TEST(Layout, StatesItsLimits) {
  std::string spec = "K -> K";
  for (std::size_t i = 1; i < Layout::kMaxTokens; ++i) spec += " 2k";
  EXPECT_EQ(Layout::parse(spec).tokens().size(), Layout::kMaxTokens);
  EXPECT_THAT(error_of(spec + " 2k"), HasSubstr("at most 64 tokens"));
  EXPECT_THAT(error_of(std::string(5000, 'N')), HasSubstr("at most 4096 characters"));
}

TEST(Layout, TheLongestCanonicalFormParses) {
  const std::string most = std::to_string(Layout::kMaxNumber);
  const std::string suffix = "@" + most + "+" + most;
  std::string spec = "K -> K" + suffix;
  for (std::size_t i = 1; i < Layout::kMaxTokens; ++i) spec += " " + most + "k" + suffix;
  EXPECT_EQ(Layout::parse(spec).str(), spec);
}

TEST(Layout, TyposParseOrAreRefused) {
  const std::string keys = "MKNmk0129@+->. ";
  std::mt19937 random(1);
  int parsed = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string spec = trial % 2 == 0 ? "...MK -> ... K@4+1 M 16m 8k" : "MK16m8k";
    const std::size_t at = random() % spec.size(), erased = random() % 3;
    spec.replace(at, erased, 1, keys[random() % keys.size()]);
    if (error_of(spec).starts_with("opal: bad layout \"" + spec + "\": ")) continue;
    ++parsed;
    EXPECT_EQ(Layout::parse(Layout::parse(spec).str()), Layout::parse(spec));
  }
  EXPECT_GT(parsed, 100);
}

}  // namespace
}  // namespace opal
