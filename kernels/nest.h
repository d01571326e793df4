// A nest of loops that walks several strided streams at once.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

// Says that a loop's output is either one of its inputs or apart from them.
#if defined(__clang__)
#define OPAL_ELEMENTWISE _Pragma("clang loop vectorize(assume_safety)")
#else
#define OPAL_ELEMENTWISE _Pragma("GCC ivdep")
#endif

namespace opal::kernels {

template <std::size_t kStreams>
class Nest {
 public:
  static constexpr int kCapacity = 12;
  using Offsets = std::array<std::int64_t, kStreams>;
  struct Loop {
    std::int64_t extent;
    Offsets strides;
  };

  // User-provided, so that even value-initialisation leaves the unused loops alone.
  Nest() {}  // NOLINT(modernize-use-equals-default)

  int depth() const { return depth_; }
  const Loop& operator[](int level) const { return loops_[level]; }
  const Loop* begin() const { return loops_.data(); }
  const Loop* end() const { return loops_.data() + depth_; }
  void clear() { depth_ = 0; }

  /// The loop `level` places out from the innermost; a single step where there is none.
  Loop inner(int level = 0) const {
    return level < depth_ ? loops_[depth_ - 1 - level] : Loop{1, {}};
  }

  std::int64_t points() const {
    std::int64_t points = 1;
    for (const Loop& loop : *this) points *= loop.extent;
    return points;
  }

  /// Adds an innermost loop, unless it has a single step.
  void push(const Loop& loop) {
    if (loop.extent == 1) return;
    if (depth_ == kCapacity) throw std::invalid_argument("opal: a kernel has over 12 loops");
    loops_[depth_++] = loop;
  }

  /// Joins neighbours that walk every stream as one loop would.
  void merge() {
    int last = 0;
    for (int level = 1; level < depth_; ++level) {
      const Loop& loop = loops_[level];
      if (continues(loops_[last], loop)) {
        loops_[last] = {loops_[last].extent * loop.extent, loop.strides};
      } else {
        loops_[++last] = loop;
      }
    }
    depth_ = std::min(depth_, last + 1);
  }

  /// Puts the loops with the lowest `cost` innermost. Ties keep their order.
  template <class Cost>
  void sort(Cost cost) {
    for (int next = 1; next < depth_; ++next) {
      for (int at = next; at > 0 && cost(loops_[at - 1]) < cost(loops_[at]); --at) {
        std::swap(loops_[at - 1], loops_[at]);
      }
    }
  }

  /// Moves a loop to `place` places out from the innermost.
  void sink(int level, int place = 0) {
    for (; level < depth_ - 1 - place; ++level) std::swap(loops_[level], loops_[level + 1]);
  }

  /// Calls `visit` with the offsets of each point of all but the `skip` innermost loops.
  template <class Visit>
  void for_each(int skip, Visit&& visit) const {
    const int depth = std::max(depth_ - skip, 0);
    std::array<std::int64_t, kCapacity> left;
    for (int level = 0; level < depth; ++level) left[level] = loops_[level].extent;
    Offsets offsets{};
    for (;;) {
      visit(offsets);
      int level = depth - 1;
      for (; level >= 0 && --left[level] == 0; --level) {
        left[level] = loops_[level].extent;
        advance(offsets, loops_[level], 1 - left[level]);
      }
      if (level < 0) return;
      advance(offsets, loops_[level], 1);
    }
  }

  /// Writes one stream's offsets at the `count` points from the `first` on.
  void tabulate(std::size_t stream, std::int64_t first, std::int64_t count,
                std::int64_t* table) const {
    const Loop row = inner();
    for (std::int64_t done = 0; done < count;) {
      std::int64_t offset = 0;
      std::int64_t rest = first + done;
      const std::int64_t run = std::min(count - done, row.extent - rest % row.extent);
      for (int level = depth_ - 1; level >= 0 && rest != 0; --level) {
        offset += rest % loops_[level].extent * loops_[level].strides[stream];
        rest /= loops_[level].extent;
      }
      for (std::int64_t i = 0; i < run; ++i) table[done + i] = offset + i * row.strides[stream];
      done += run;
    }
  }

  static void advance(Offsets& offsets, const Loop& loop, std::int64_t steps) {
    for (std::size_t s = 0; s < kStreams; ++s) offsets[s] += steps * loop.strides[s];
  }

 private:
  static bool continues(const Loop& outer, const Loop& inner) {
    for (std::size_t s = 0; s < kStreams; ++s) {
      if (outer.strides[s] != inner.extent * inner.strides[s]) return false;
    }
    return true;
  }

  std::array<Loop, kCapacity> loops_;
  int depth_ = 0;
};

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The size of the fewest, most even blocks of at most `limit` that cover `extent`.
constexpr std::int64_t even_block(std::int64_t extent, std::int64_t limit) {
  return extent <= limit ? extent : divide_up(extent, divide_up(extent, limit));
}

}  // namespace opal::kernels
