#include "csrc/c_api/growing_ring.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "sim/spec/command.h"
#include "sim/spec/registers.h"

namespace opal::c_api {
namespace {

// Sizes are powers of two, so that a command keeps its entry when the 32-bit counts wrap.
constexpr std::uint32_t kFewestEntries = 256;
constexpr std::uint32_t kMostEntries = 1U << 22;

std::byte* entry(sim::Region& ring, std::uint32_t number) {
  return ring.data() + number * kCommandBytes % ring.bytes();
}

}  // namespace

std::uint32_t GrowingRing::read(std::uint32_t offset) {
  return device_.read_register(reg::of_core(core_, offset));
}

void GrowingRing::write(std::uint32_t offset, std::uint32_t value) {
  device_.write_register(reg::of_core(core_, offset), value);
}

void GrowingRing::submit(const void* commands, std::size_t count) {
  if (count == 0) return;
  const std::uint32_t head = read(reg::kRingHead), tail = read(reg::kRingTail);
  const std::uint32_t waiting = tail - head;
  const DeviceAddress base =
      DeviceAddress{read(reg::kRingBaseHigh)} << 32 | read(reg::kRingBaseLow);
  if (waiting > entries_ || (waiting > 0 && base != base_)) {
    throw std::invalid_argument("opal: this core is still fetching from a ring of your own");
  }
  if (count > kMostEntries - waiting) {
    throw std::invalid_argument("opal: at most 4,194,304 commands can wait in a ring");
  }
  const auto needed = static_cast<std::uint32_t>(waiting + count);
  if (needed > entries_) grow(std::bit_ceil(std::max(needed, kFewestEntries)), head, tail);

  sim::Region& ring = *memory_.find(base_);
  for (std::uint32_t i = 0; i < count; ++i) {
    std::memcpy(entry(ring, tail + i), static_cast<const std::byte*>(commands) + i * kCommandBytes,
                kCommandBytes);
  }
  write(reg::kRingBaseLow, static_cast<std::uint32_t>(base_));
  write(reg::kRingBaseHigh, static_cast<std::uint32_t>(base_ >> 32));
  write(reg::kRingEntries, entries_);
  write(reg::kRingTail, head + needed);
}

void GrowingRing::grow(std::uint32_t entries, std::uint32_t head, std::uint32_t tail) {
  sim::Region& larger = *memory_.find(memory_.create(entries * kCommandBytes));
  try {
    larger.data();
  } catch (const std::bad_alloc&) {
    memory_.destroy(larger.base());
    throw;
  }
  for (std::uint32_t number = head; number != tail; ++number) {
    std::memcpy(entry(larger, number), entry(*memory_.find(base_), number), kCommandBytes);
  }
  // The old region stays, as a stray command may be using it. All of them add up to less than this.
  base_ = larger.base();
  entries_ = entries;
}

}  // namespace opal::c_api
