// A core's command ring, which moves to a larger region when it is full. The device keeps its head
// and tail, so it follows resets and doorbells that the caller writes.
#pragma once

#include <cstdint>
#include <span>

#include "sim/simulation.h"

namespace opal::c_api {

class GrowingRing {
 public:
  GrowingRing(sim::Simulation& device, sim::DeviceMemory& memory, std::uint32_t core)
      : device_(device), memory_(memory), core_(core) {}

  /// Appends `count` commands, and rings the doorbell. If it throws, nothing has changed.
  void submit(const void* commands, std::size_t count);

 private:
  std::uint32_t read(std::uint32_t offset);
  void write(std::uint32_t offset, std::uint32_t value);
  void grow(std::uint32_t entries, std::uint32_t head, std::uint32_t tail);

  sim::Simulation& device_;
  sim::DeviceMemory& memory_;
  std::uint32_t core_;
  DeviceAddress base_ = 0;
  std::uint32_t entries_ = 0;
};

}  // namespace opal::c_api
