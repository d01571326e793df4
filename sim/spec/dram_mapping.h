// The notation of `dram.mapping`: the digits of a burst's number, most significant first.
//
// "row rank bank group column channel" changes channel with every burst. A further `column:N` takes
// the low N columns out of `column`, so "row rank bank group column channel column:16" changes
// channel every 16 bursts. Each digit's radix is the number of such things in the DRAM.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sim/spec/hardware.h"

namespace opal {

enum class DramField : std::uint8_t { row, rank, bank, group, column, channel, low_column };

struct DramMapping {
  std::vector<DramField> fields;  ///< Most significant first.
  std::int64_t low_columns = 1;   ///< The N of `column:N`. A shorter row gives all that it has.
};

inline constexpr std::string_view kDramMappingRule =
    "row, then rank, bank, group, column and channel in any order, and optionally column:N "
    "(a power of two) somewhere after column";

/// Empty if the text breaks `kDramMappingRule`.
std::optional<DramMapping> parse_dram_mapping(std::string_view text);

/// How many consecutive bytes lie on one channel.
std::int64_t channel_stripe_bytes(const Hardware::Dram& dram);

}  // namespace opal
