// Any 512 bytes through everything that decodes a command without running it.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "replay/reach.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace opal::replay;
  opal::Command command{};
  if (size > 0) std::memcpy(&command, data, std::min(size, sizeof command));

  const std::string text = disassemble(command);
  if (text.empty() || text.find('\n') != std::string::npos) std::abort();
  if (!malformation(command).empty() && work_of(command) != 0) std::abort();

  constexpr std::uint64_t kRegionBytes = 1 << 30;
  if (const auto range = written_range(command, kRegionBytes)) {
    int visits = 0;
    visit_written(command, kRegionBytes, [&](ByteRange part) {
      if (part.begin < range->begin || part.end > range->end) std::abort();
      return ++visits == 256;
    });
  }
  return 0;
}
