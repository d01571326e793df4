// Writes a recording's steps and streams as text for Verilog's $readmemh.
#pragma once

#include <filesystem>

#include "replay/reader.h"

namespace opal::replay {

/// Makes the folder if need be. Each file is replaced in one step, and only once all are written.
void write_hex_vectors(const Recording& recording, const std::filesystem::path& folder);

}  // namespace opal::replay
