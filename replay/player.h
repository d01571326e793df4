// Plays a recording on a fresh device, and compares what happens with what was recorded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "replay/reader.h"

namespace opal::replay {

struct Outcome {
  /// The first difference in bytes or faults, at which the replay stopped.
  std::optional<std::string> values;
  /// The first in cycles or pages. The replay goes on, since values do not depend on timing.
  std::optional<std::string> timing;
  std::uint64_t commands = 0, bytes_compared = 0, cycles = 0;
};

Outcome play(const Recording& recording);

}  // namespace opal::replay
