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

/// What the sum of a window is divided by. `number` gives the window's place among the outputs.
Expr divisor(const View& out, const View& input, const Window& window, const Averaging& averaging,
             const std::function<Expr(int dim)>& number) {
  if (averaging.divisor) return *averaging.divisor;
  std::int64_t fixed = 1;
  Expr varying = 1;
  for (int dim = 0; dim < window.rank(); ++dim) {
    const int axis = out.rank() - window.rank() + dim;
    const std::int64_t padding = window.padding[dim];
    const std::int64_t counted = averaging.count_padding ? padding : 0;
    const std::int64_t end = input.sizes[axis] + counted;
    if (counted == padding &&
        (out.sizes[axis] - 1) * window.stride[dim] - padding + window.size[dim] <= end) {
      fixed *= window.size[dim];
      continue;
    }
    const Expr start = number(dim) * window.stride[dim] - padding;
    varying =
        varying * maximum(minimum(start + window.size[dim], end) - maximum(start, -counted), 1);
  }
  return varying * fixed;
}

/// The loops over one phase of an input's gradient, followed by those over the taps that reach it.
struct PhaseNest {
  PhaseNest(Driver& driver, const View& input_gradient, const Phase& given)
      : phase(given),
        part(phase.positions(input_gradient)),
        first(part.rank() - static_cast<int>(phase.dims.size())),
        nest(driver, extents(), ~(bit(part.rank()) - 1)) {}

  Dims extents() const {
    Dims sizes = part.sizes;
    for (const Phase::Dimension& along : phase.dims) sizes.push_back(along.taps);
    return sizes;
  }

  Expr read_windows(const View& per_output, Number padding) const {
    Access access = Access::broadcast(per_output, part.rank());
    access.padding = padding;
    for (int dim = 0; first + dim < part.rank(); ++dim) {
      access.axes[first + dim] = phase.axis(dim, first + dim, part.rank() + dim);
    }
    return read(std::move(access));
  }

  void run(const Expr& term) {
    nest.write({Access::broadcast(part, part.rank()), sum(term)});
    nest.run();
  }

  const Phase& phase;
  View part;
  int first;
  Nest nest;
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
  const auto number = [&](int dim) { return index(pooling.first + dim); };
  pooling.write(out, sum(pooling.values) / divisor(out, input, window, averaging, number));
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

void max_pool_backward(Driver& driver, const View& input_gradient, const View& out_gradient,
                       const View& indices, const Window& window) {
  for_each_phase(window, input_gradient, [&](const Phase& phase) {
    PhaseNest loops(driver, input_gradient, phase);
    Expr position = 0;
    for (int dim = 0; dim < window.rank(); ++dim) {
      const int axis = loops.first + dim;
      position = position * input_gradient.sizes[axis] +
                 (index(axis) * window.stride[dim] + phase.dims[dim].first);
    }
    loops.run(where(equal(loops.read_windows(indices, -1), position),
                    loops.read_windows(out_gradient, 0), 0));
  });
}

void average_pool_backward(Driver& driver, const View& input_gradient, const View& out_gradient,
                           const Window& window, const Averaging& averaging) {
  for_each_phase(window, input_gradient, [&](const Phase& phase) {
    PhaseNest loops(driver, input_gradient, phase);
    const auto number = [&](int dim) {
      return index(loops.first + dim) + phase.dims[dim].origin -
             index(input_gradient.rank() + dim) * phase.dims[dim].spacing;
    };
    loops.run(loops.read_windows(out_gradient, 0) /
              divisor(out_gradient, input_gradient, window, averaging, number));
  });
}

void adaptive_average_pool_backward(Driver& driver, const View& input_gradient,
                                    const View& out_gradient, int spatial) {
  const int rank = input_gradient.rank();
  Dims extents = input_gradient.sizes;
  Subscripts subscripts = loop_subscripts(rank - spatial);
  Expr weight = 1;
  for (int axis = rank - spatial; axis < rank; ++axis) {
    const std::int64_t from = input_gradient.sizes[axis];
    const std::int64_t to = out_gradient.sizes[axis];
    const Expr number =
        floor_divide(index(axis) * to, from) + index(static_cast<int>(extents.size()));
    extents.push_back(from % to == 0 ? 1 : ceil_div(to, from) + 1);
    const Expr begin = floor_divide(number * from, to);
    const Expr end = floor_divide(number * from + (from + to - 1), to);
    subscripts.push_back(minimum(number, to - 1));
    weight = weight * where(begin <= index(axis), 1 / (end - begin), 0);
  }
  Nest nest(driver, extents, ~(bit(rank) - 1));
  nest.write({Access::broadcast(input_gradient, rank),
              sum(nest.gather(out_gradient, subscripts) * weight)});
  nest.run();
}

}  // namespace opal::driver
