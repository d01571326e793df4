#include "csrc/driver/lower_pool.h"

#include <numeric>

#include "csrc/driver/nest.h"

namespace opal::driver {
namespace {

/// The loops over an output, followed by those over its window.
struct Pooling {
  Pooling(Driver& driver, const View& output, const View& input, const Window& geometry,
          Number padding)
      : window(geometry),
        first(output.rank() - geometry.rank()),
        taps((bit(geometry.rank()) - 1) << output.rank()),
        nest(driver, joined(output.sizes, geometry.size), taps) {
    Access access = Access::broadcast(input, output.rank());
    access.padding = padding;
    for (int dim = 0; dim < window.rank(); ++dim) {
      access.axes[first + dim] = window.axis(dim, first + dim, output.rank() + dim);
    }
    values = read(std::move(access));
  }

  static Dims joined(Dims sizes, const Dims& more) {
    sizes.insert(sizes.end(), more.begin(), more.end());
    return sizes;
  }

  /// Where the window starts along a spatial dimension of the input.
  Expr start(int dim) const {
    return index(first + dim) * window.stride[dim] - window.padding[dim];
  }

  void write(const View& output, const Expr& value) {
    nest.write({Access::broadcast(output, output.rank()), value});
  }

  const Window& window;
  int first;
  LoopMask taps;
  Nest nest;
  Expr values;
};

Number lowest(ElementType type) {
  if (is_real(type) || type == ElementType::int64)
    return identity(Combine::maximum, domain_of(type));
  return type <= ElementType::uint8 ? 0 : -(std::int64_t{1} << (8 * bytes_of(type) - 1));
}

}  // namespace

void max_pool(Driver& driver, const View& out, const View* indices, const View& input,
              const Window& window) {
  Pooling pooling(driver, out, input, window, lowest(input.type));
  const Expr& x = pooling.values;
  const Expr best = largest(x);
  pooling.write(out, best);
  if (indices != nullptr) {
    Expr position = 0;
    Expr inside = 1;
    for (int dim = 0; dim < window.rank(); ++dim) {
      const std::int64_t size = input.sizes[pooling.first + dim];
      const Expr at = pooling.start(dim) + index(out.rank() + dim) * window.dilation[dim];
      position = position * size + at;
      inside = inside * ((at >= 0) & (at < size));
    }
    // As on the CPU, the first maximum wins, and the last NaN beats it.
    const Expr earliness = where(inside, -1 - position, INT64_MIN);
    const Expr rank =
        largest(where(is_nan(x), position, where(equal(x, best), earliness, INT64_MIN)));
    pooling.write(*indices, where(rank < 0, -1 - rank, rank));
  }
  pooling.nest.run();
}

void average_pool(Driver& driver, const View& out, const View& input, const Window& window,
                  const Averaging& averaging) {
  Pooling pooling(driver, out, input, window, 0);
  Expr count = averaging.divisor.value_or(1);
  for (int dim = 0; !averaging.divisor && dim < window.rank(); ++dim) {
    const std::int64_t counted = averaging.count_padding ? window.padding[dim] : 0;
    const std::int64_t end = input.sizes[pooling.first + dim] + counted;
    const std::int64_t last_start =
        (out.sizes[pooling.first + dim] - 1) * window.stride[dim] - window.padding[dim];
    const bool whole = counted == window.padding[dim] && last_start + window.size[dim] <= end;
    const Expr start = pooling.start(dim);
    count = count * (whole ? Expr(window.size[dim])
                           : minimum(start + window.size[dim], end) - maximum(start, -counted));
  }
  pooling.write(out, sum(pooling.values) / count);
  pooling.nest.run();
}

void adaptive_average_pool(Driver& driver, const View& out, const View& input, int spatial) {
  // Averages over a box are separable, so each uneven dimension is pooled on its own, as runs of
  // outputs whose windows are alike. The even ones go last, together.
  Window window{Dims(spatial, 1), Dims(spatial, 1), Dims(spatial, 0), Dims(spatial, 1)};
  for (int dim = 0; dim < spatial; ++dim) {
    const int axis = out.rank() - spatial + dim;
    const std::int64_t from = input.sizes[axis];
    const std::int64_t to = out.sizes[axis];
    if (to == 0) return;
    if (from % to == 0) continue;

    Dims sizes = input.sizes;
    sizes[axis] = to;
    const Temporary partial = driver.temporary(ElementType::float32, sizes);
    const std::int64_t repeats = std::gcd(from, to);
    for (std::int64_t i = 0; i < to / repeats; ++i) {
      const std::int64_t begin = i * from / to;
      window.size[dim] = ceil_div((i + 1) * from, to) - begin;
      window.stride[dim] = from / repeats;
      average_pool(driver, partial.view.slice(axis, i, repeats, to / repeats),
                   input.slice(axis, begin, from - begin), window, {true, window.size[dim]});
    }
    adaptive_average_pool(driver, out, partial.view, spatial);
    return;
  }
  for (int dim = 0; dim < spatial; ++dim) {
    const int axis = out.rank() - spatial + dim;
    window.size[dim] = window.stride[dim] = input.sizes[axis] / out.sizes[axis];
  }
  average_pool(driver, out, input, window, {true, product(window.size)});
}

}  // namespace opal::driver
