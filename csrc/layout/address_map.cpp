#include "csrc/layout/address_map.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace opal {
namespace {

std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace

void AddressMap::Address::add(const Address& stride, std::int64_t times) {
  outer += stride.outer * times;
  group += stride.group * times;
  physical += stride.physical * times;
}

// Most values are below the divisor, and a comparison is far cheaper than a division.
std::int64_t AddressMap::Step::remainder(const Address& address) const {
  const std::int64_t value = opens_group ? address.outer : address.group;
  return value < divisor ? value : value % divisor;
}

void AddressMap::Step::apply(Address& address) const {
  std::int64_t& value = opens_group ? address.outer : address.group;
  const std::int64_t quotient = value < divisor ? 0 : value / divisor;
  const std::int64_t rest = value - quotient * divisor;
  value = quotient;
  if (opens_group) {
    address.group = rest;
  } else {
    address.physical += rest * stride_bytes;
  }
}

void AddressMap::add_dimension(std::int64_t size, std::span<const Digit> digits) {
  if (size == 1) return;
  if (group_closed_) {
    group_step_ = steps_.size();
    steps_.push_back({.opens_group = true, .divisor = 1, .stride_bytes = 0});
  }
  steps_[group_step_].divisor *= size;

  std::int64_t covered = 1;
  for (const Digit& digit : digits) {
    const std::int64_t radix = std::min(digit.radix, ceil_div(size, covered));
    if (radix == 1) continue;
    covered *= radix;
    Step& last = steps_.back();
    if (!last.opens_group && last.divisor * last.stride_bytes == digit.stride_bytes) {
      last.divisor *= radix;
    } else {
      steps_.push_back(
          {.opens_group = false, .divisor = radix, .stride_bytes = digit.stride_bytes});
    }
  }
  group_closed_ = covered != size;
}

std::int64_t AddressMap::physical_offset(std::int64_t logical_offset) const {
  Address address{.outer = logical_offset};
  for (const Step& step : steps_) step.apply(address);
  return address.physical;
}

/// Part of a block on its way through the chain. A step keeps it strided if no loop carries from
/// the remainder into the quotient, for then the offset and each stride can be divided apart.
class AddressMap::Piece {
 public:
  explicit Piece(const StridedBlock& logical)
      : start_{.outer = logical.offset}, tile_offset_(logical.tile_offset) {
    loops_.reserve(logical.loops.size() + 2);  // Room for the usual number of folds.
    for (const StridedLoop& loop : logical.loops) {
      loops_.push_back({loop.extent, {.outer = loop.stride}, loop.tile_stride});
    }
  }

  /// Takes the remaining steps. If it has to shed a part first, it stops and returns that part.
  std::optional<Piece> advance(std::span<const Step> steps) {
    while (next_step_ < steps.size()) {
      const Step& step = steps[next_step_];
      if (const std::int64_t excess = highest_remainder(step) - step.divisor; excess >= 0) {
        if (std::optional<Piece> shed = reduce_carries(step, excess)) return shed;
        continue;
      }
      step.apply(start_);
      for (Loop& loop : loops_) step.apply(loop.stride);
      ++next_step_;
    }
    return std::nullopt;
  }

  StridedBlock physical_block() const {
    StridedBlock block{start_.physical, tile_offset_, {}};
    block.loops.reserve(loops_.size());
    for (const Loop& loop : loops_) {
      block.loops.push_back({loop.extent, loop.stride.physical, loop.tile_stride});
    }
    simplify(block);
    return block;
  }

 private:
  struct Loop {
    std::int64_t extent;
    Address stride;
    std::int64_t tile_stride;
  };

  /// What the remainder would reach if it never carried.
  std::int64_t highest_remainder(const Step& step) const {
    std::int64_t highest = step.remainder(start_);
    for (const Loop& loop : loops_) highest += (loop.extent - 1) * step.remainder(loop.stride);
    return highest;
  }

  /// Folds or cuts one loop. `excess` is how far the highest remainder lies past the divisor.
  std::optional<Piece> reduce_carries(const Step& step, std::int64_t excess) {
    Loop* coarsest = nullptr;
    std::int64_t coarsest_pace = 0;
    for (Loop& loop : loops_) {
      const std::int64_t pace = step.remainder(loop.stride);
      if (pace == 0 || loop.extent == 1) continue;
      const std::int64_t period = step.divisor / std::gcd(pace, step.divisor);
      if (loop.extent > period) {
        // Head, whole periods, tail: periods that start at a boundary cover whole bursts.
        const std::int64_t phase = step.remainder(start_);
        if (phase >= pace) return cut(loop, ceil_div(step.divisor - phase, pace));
        if (const std::int64_t tail = loop.extent % period) return cut(loop, loop.extent - tail);
        fold(loop, period);
        return std::nullopt;
      }
      if (pace > coarsest_pace) {
        coarsest = &loop;
        coarsest_pace = pace;
      }
    }
    // No loop repeats. Keep the iterations before the first carry, or else the first alone.
    const std::int64_t carrying = excess / coarsest_pace + 1;
    return cut(*coarsest, std::max<std::int64_t>(coarsest->extent - carrying, 1));
  }

  /// Keeps the first `count` iterations of `loop`, and returns the others.
  Piece cut(Loop& loop, std::int64_t count) {
    loop.extent -= count;
    Piece rest = *this;
    rest.start_.add(loop.stride, count);
    rest.tile_offset_ += loop.tile_stride * count;
    loop.extent = count;
    return rest;
  }

  /// Turns `loop` into `period` iterations inside a new loop.
  void fold(Loop& loop, std::int64_t period) {
    Loop outer{loop.extent / period, {}, loop.tile_stride * period};
    outer.stride.add(loop.stride, period);
    loop.extent = period;
    loops_.push_back(outer);
  }

  Address start_;
  std::int64_t tile_offset_;
  std::vector<Loop> loops_;
  std::size_t next_step_ = 0;
};

std::optional<std::vector<StridedBlock>> AddressMap::split(StridedBlock logical,
                                                           std::size_t limit) const {
  simplify(logical);
  std::vector<StridedBlock> blocks;
  std::vector<Piece> waiting;
  Piece piece(logical);
  // Every piece ends as at least one block, so the work done before giving up is O(limit).
  while (blocks.size() + waiting.size() < limit) {
    if (std::optional<Piece> shed = piece.advance(steps_)) {
      waiting.push_back(std::move(*shed));
      continue;
    }
    blocks.push_back(piece.physical_block());
    if (waiting.empty()) return blocks;
    piece = std::move(waiting.back());
    waiting.pop_back();
  }
  return std::nullopt;
}

}  // namespace opal
