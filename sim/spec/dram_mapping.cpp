#include "sim/spec/dram_mapping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <sstream>
#include <string>

namespace opal {
namespace {

// In the order of DramField.
constexpr std::array<std::string_view, 6> kNames{"row",   "rank",   "bank",
                                                 "group", "column", "channel"};
constexpr std::string_view kLowColumn = "column:";

bool read_power_of_two(std::string_view text, std::int64_t& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && value > 0 &&
         std::has_single_bit(static_cast<std::uint64_t>(value));
}

}  // namespace

std::optional<DramMapping> parse_dram_mapping(std::string_view text) {
  DramMapping mapping;
  const auto has = [&](DramField field) { return std::ranges::count(mapping.fields, field) > 0; };

  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    DramField field = DramField::low_column;
    if (const auto* name = std::ranges::find(kNames, word); name != kNames.end()) {
      field = static_cast<DramField>(name - kNames.begin());
    } else if (!word.starts_with(kLowColumn) || !has(DramField::column) ||
               !read_power_of_two(word.substr(kLowColumn.size()), mapping.low_columns)) {
      return std::nullopt;
    }
    if (has(field)) return std::nullopt;
    mapping.fields.push_back(field);
  }
  const std::size_t complete = kNames.size() + (has(DramField::low_column) ? 1 : 0);
  if (mapping.fields.size() != complete || mapping.fields[0] != DramField::row) return std::nullopt;
  return mapping;
}

std::int64_t channel_stripe_bytes(const Hardware::Dram& dram) {
  const DramMapping mapping = parse_dram_mapping(dram.mapping).value();
  const std::int64_t columns = dram.row_bytes / dram.burst_bytes;
  const std::int64_t low_columns = std::min(mapping.low_columns, columns);
  // In the order of DramField. The row is never below the channel.
  const std::array<std::int64_t, 7> radices{1,
                                            dram.ranks,
                                            dram.banks_per_group,
                                            dram.bank_groups,
                                            columns / low_columns,
                                            dram.channels,
                                            low_columns};
  std::int64_t bytes = dram.burst_bytes;
  for (auto field = mapping.fields.rbegin(); *field != DramField::channel; ++field) {
    bytes *= radices[static_cast<std::size_t>(*field)];
  }
  return bytes;
}

}  // namespace opal
