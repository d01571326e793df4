// The CRC-32 of zlib and gzip. It notices every change that lies within four neighbouring bytes.
#pragma once

#include <cstdint>
#include <string_view>

namespace opal::replay {

std::uint32_t crc32(std::string_view bytes);

}  // namespace opal::replay
