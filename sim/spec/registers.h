// The register map. Registers are 32 bits wide, and offsets are in bytes.
#pragma once

#include <cstdint>

namespace opal::reg {

// Identity and discovery, read-only.
inline constexpr std::uint32_t kId = 0x000;
inline constexpr std::uint32_t kCommandVersion = 0x004;
inline constexpr std::uint32_t kCores = 0x008;
inline constexpr std::uint32_t kClockMhz = 0x00c;
inline constexpr std::uint32_t kArrayRows = 0x010;
inline constexpr std::uint32_t kArrayCols = 0x014;
inline constexpr std::uint32_t kDataflow = 0x018;
inline constexpr std::uint32_t kScratchpadKib = 0x01c;
inline constexpr std::uint32_t kAccumulatorKib = 0x020;
inline constexpr std::uint32_t kVectorLanes = 0x024;
inline constexpr std::uint32_t kDramMib = 0x028;

inline constexpr std::uint32_t kIdValue = 0x4c41504f;  // "OPAL"
inline constexpr std::uint32_t kCommandVersionValue = 1;

/// Write-only; each bit starts an action.
inline constexpr std::uint32_t kControl = 0x040;
/// Drops all commands, and zeroes the ring pointers, semaphores, fault and interrupts.
inline constexpr std::uint32_t kControlReset = 1U << 0;
/// Closes DRAM rows, restarts refresh and empties the page table. For an idle device.
inline constexpr std::uint32_t kControlSettle = 1U << 1;

inline constexpr std::uint32_t kStatus = 0x044;
inline constexpr std::uint32_t kStatusBusy = 1U << 0;
inline constexpr std::uint32_t kStatusFault = 1U << 1;

/// Writing 1 clears a bit. The line is high while a pending bit is enabled.
inline constexpr std::uint32_t kInterruptPending = 0x048;
inline constexpr std::uint32_t kInterruptEnable = 0x04c;
inline constexpr std::uint32_t kInterruptDone = 1U << 0;       ///< Every core has become idle.
inline constexpr std::uint32_t kInterruptRingEmpty = 1U << 1;  ///< A core fetched its last entry.
inline constexpr std::uint32_t kInterruptFault = 1U << 2;

// The first fault since reset: a FaultCode, the core, the command's number there, and a
// NUL-terminated explanation.
inline constexpr std::uint32_t kFaultCode = 0x050;
inline constexpr std::uint32_t kFaultCore = 0x054;
inline constexpr std::uint32_t kFaultCommand = 0x058;
inline constexpr std::uint32_t kFaultText = 0x400;
inline constexpr std::uint32_t kFaultTextBytes = 0x400;

/// Read-write: the cycles without progress after which a launch faults; 0 turns the watchdog off.
/// It applies from the next launch, and a reset keeps it.
inline constexpr std::uint32_t kWatchdog = 0x05c;
inline constexpr std::uint32_t kWatchdogDefault = 1'000'000;

/// The counters of counters.h, 64 bits each, low word first.
inline constexpr std::uint32_t kCounters = 0x200;

// Each core has a block of registers.
inline constexpr std::uint32_t kCoreBlocks = 0x1000;
inline constexpr std::uint32_t kCoreBlockBytes = 0x40;
inline constexpr std::uint32_t kRingBaseLow = 0x00;
inline constexpr std::uint32_t kRingBaseHigh = 0x04;
inline constexpr std::uint32_t kRingEntries = 0x08;
/// Commands fetched since reset. Command n sits in entry n modulo the ring's size.
inline constexpr std::uint32_t kRingHead = 0x0c;
/// The doorbell: commands written since reset.
inline constexpr std::uint32_t kRingTail = 0x10;
/// One read-only count per engine.
inline constexpr std::uint32_t kSemaphores = 0x20;

constexpr std::uint32_t of_core(std::int64_t core, std::uint32_t offset) {
  return kCoreBlocks + static_cast<std::uint32_t>(core) * kCoreBlockBytes + offset;
}

}  // namespace opal::reg
