// opal-replay: runs a recording without Python or PyTorch.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <span>

#include "replay/hex_vectors.h"
#include "replay/manifest.h"
#include "replay/player.h"
#include "sim/simulation.h"
#include "sim/spec/nearest_name.h"

namespace opal::replay {
namespace {

constexpr int kSame = 0, kDifferent = 1, kBadInput = 2;

constexpr std::string_view kUsage = R"(usage: opal-replay DIR [--list] [--hex OUT] [--trust]

Runs the recording that opal.record saved in DIR, and compares its bytes and cycles.

  --list      print its steps and commands instead
  --hex OUT   write it to the folder OUT for $readmemh instead
  --trust     lift the limits on work and memory

Exit status: 0 the same, 1 different, 2 bad input.
)";

struct Options {
  std::optional<std::filesystem::path> folder, hex;
  bool list = false, help = false;
  Limits limits;
};

Options parse_options(std::span<char*> arguments) {
  Options options;
  const auto refuse = [](const std::string& why) {
    throw std::invalid_argument("opal: " + why + "; see opal-replay --help");
  };
  for (auto at = arguments.begin(); at != arguments.end(); ++at) {
    const std::string_view argument = *at;
    if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else if (argument == "--list") {
      options.list = true;
    } else if (argument == "--trust") {
      options.limits = {~0ULL, ~0ULL, ~0ULL};
    } else if (argument == "--hex") {
      if (++at == arguments.end()) refuse("--hex needs a folder to write to");
      options.hex = *at;
    } else if (argument.starts_with('-') || options.folder) {
      refuse("unexpected argument " + quote(argument));
    } else {
      options.folder = argument;
    }
  }
  if (!options.folder && !options.help) refuse("name the folder of a recording");
  return options;
}

/// A message may quote the recording, which must not be able to drive the terminal.
void complain(std::string message) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  std::ranges::replace_if(message, is_control, '?');
  std::cerr << message << '\n';
}

int compare(const Recording& recording, const Inspection& inspection) {
  // Every host has this build, and builds differ in the last bit of real numbers.
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (inspection.kernels == "portable") setenv("OPAL_KERNELS", "portable", /*replace=*/0);
  const auto changed = std::ranges::find_if(recording.events, [](const Event& event) {
    return event.action == Action::command && event.changed();
  });
  if (changed != recording.events.end()) complain("opal: first changed: " + describe(*changed));

  const Outcome outcome = play(recording);
  if (outcome.timing) complain("opal: timing differs: " + *outcome.timing);
  if (outcome.values) {
    complain("opal: values differ: " + *outcome.values);
    if (inspection.kernels != sim::kernel_path()) {
      complain("opal: the recording's kernels, " + quote(inspection.kernels) +
               ", may round differently from these, " + quote(sim::kernel_path()));
    }
    return kDifferent;
  }
  if (changed != recording.events.end() || !inspection.changed.empty()) return kDifferent;
  std::cout << outcome.commands << " commands replayed: the same " << outcome.bytes_compared
            << " bytes, " << (outcome.timing ? "but " : "and the same ") << outcome.cycles
            << " cycles\n";
  return outcome.timing ? kDifferent : kSame;
}

int run(const Options& options) {
  if (options.help || !options.folder) {
    std::cout << kUsage;
    return kSame;
  }
  const Files files = read_folder(*options.folder);
  const Inspection inspection = inspect(files);
  const bool exporting = options.list || options.hex;
  bool usable = true;
  for (const File file : inspection.changed) {
    complain(BadRecording(file, "it does not match its checksum").what());
    usable = usable && !exporting && file != File::hardware && file != File::steps;
  }
  if (!usable) return kBadInput;

  const Recording recording = parse(files, options.limits);
  if (!exporting) return compare(recording, inspection);
  if (options.hex) write_hex_vectors(recording, *options.hex);
  for (std::size_t i = 0; options.list && i < recording.events.size(); ++i) {
    std::cout << "step " << i << ": " << describe(recording.events[i]) << '\n';
  }
  return kSame;
}

}  // namespace
}  // namespace opal::replay

int main(int argc, char** argv) {
  using namespace opal::replay;
  try {
    return run(parse_options(std::span(argv, argc).subspan(1)));
  } catch (const std::bad_alloc&) {
    complain("opal: the host has too little memory for this recording");
  } catch (const std::exception& error) {
    const std::string message = error.what();
    complain(message.starts_with("opal: ") ? message : "opal: " + message);
  }
  return kBadInput;
}
