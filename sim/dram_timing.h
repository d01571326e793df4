// When DRAM bursts complete. This is the arithmetic behind the Dram module, free of SystemC.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "sim/spec/hardware.h"

namespace opal::sim {

/// Consecutive bursts. `first` is a physical address divided by the burst size, and wraps at the
/// capacity.
struct BurstRun {
  std::int64_t first;
  std::int64_t count;
};

/// A batch of bursts from one initiator, offered in order.
struct DramRequest {
  int port;                  ///< The initiator: 0, 1, 2, ...
  std::int64_t outstanding;  ///< The most bursts that it keeps in flight, across its batches.
  bool write;
  std::span<const BurstRun> runs;
};

struct DramResponse {
  Cycles accepted;   ///< When the last burst entered the controller; the next batch may follow.
  Cycles completed;  ///< When the data of every burst has moved.
  std::int64_t row_hits;
  std::int64_t activates;
};

class DramTiming {
 public:
  virtual ~DramTiming() = default;

  /// `now` counts core cycles since the last reset, and never goes back.
  virtual DramResponse access(const DramRequest& request, Cycles now) = 0;
  /// Closes every row, empties the queues, and starts time and the refresh phase at zero.
  virtual void reset() = 0;
};

/// The model that `dram.model` names.
std::unique_ptr<DramTiming> make_dram_timing(const Hardware& hardware);

}  // namespace opal::sim
