#include "csrc/driver/view.h"

#include <functional>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace opal::driver {

std::int64_t product(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

View View::dense(Allocation& allocation, ElementType type, Dims sizes) {
  Dims strides(sizes.size());
  std::int64_t span = 1;
  for (std::size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = span;
    span *= sizes[dim];
  }
  return {&allocation, type, std::move(sizes), std::move(strides)};
}

std::int64_t View::numel() const { return product(sizes); }

bool View::is_contiguous() const {
  std::int64_t span = 1;
  for (int dim = rank(); dim-- > 0;) {
    if (sizes[dim] > 1 && strides[dim] != span) return numel() == 0;
    span *= sizes[dim];
  }
  return true;
}

std::int64_t View::end() const {
  std::int64_t last = offset;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] == 0) return 0;
    last += (sizes[dim] - 1) * strides[dim];
  }
  return last + 1;
}

View View::expand(const Dims& to) const {
  View result{allocation, type, to, Dims(to.size(), 0), offset};
  const int added = result.rank() - rank();
  for (int dim = 0; dim < rank(); ++dim) {
    if (added < 0 || (sizes[dim] != 1 && sizes[dim] != to[added + dim])) {
      throw std::invalid_argument("opal: an operand does not broadcast to its operator's shape");
    }
    if (sizes[dim] != 1) result.strides[added + dim] = strides[dim];
  }
  return result;
}

View View::permute(std::span<const int> order) const {
  View result = *this;
  for (std::size_t dim = 0; dim < order.size(); ++dim) {
    result.sizes[dim] = sizes[order[dim]];
    result.strides[dim] = strides[order[dim]];
  }
  return result;
}

View View::transpose(int first, int second) const {
  View result = *this;
  std::swap(result.sizes[first], result.sizes[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

View View::slice(int dim, std::int64_t start, std::int64_t count, std::int64_t step) const {
  View result = *this;
  result.offset += start * strides[dim];
  result.sizes[dim] = count;
  result.strides[dim] *= step;
  return result;
}

View View::unsqueeze(int dim) const {
  View result = *this;
  result.sizes.insert(result.sizes.begin() + dim, 1);
  result.strides.insert(result.strides.begin() + dim, 0);
  return result;
}

View View::unflatten(int dim, std::int64_t outer) const {
  View result = unsqueeze(dim);
  result.sizes[dim] = outer;
  result.sizes[dim + 1] = sizes[dim] / outer;
  result.strides[dim] = result.sizes[dim + 1] * strides[dim];
  return result;
}

}  // namespace opal::driver
