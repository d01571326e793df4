// Any files through the recording's reader. The input is the six of them, with a separator between.
#include <algorithm>
#include <cstdlib>

#include "replay/manifest.h"
#include "replay/reader.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace opal::replay;
  constexpr std::string_view kSeparator = "--file--";
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  Files files;
  for (const FileInfo& entry : kFiles) {
    files[entry.file] = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), files[entry.file].size() + kSeparator.size()));
  }

  // The parser runs whatever the checksums say: whoever forges a file can forge those too.
  try {
    inspect(files);
  } catch (const BadRecording&) {  // NOLINT(bugprone-empty-catch)
  }
  try {
    for (const Event& event : parse(files).events) {
      if (describe(event).empty()) std::abort();
    }
  } catch (const BadRecording&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
