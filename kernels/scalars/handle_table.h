// The values that handles stand for: one table for all boxed types, safe from any thread.
//
// A value lives while some `Holdings` has its handle. The engines copy handles without counting
// them, so nothing is freed while the table is pinned. No deleter runs under the table's lock.
#pragma once

#include <span>
#include <vector>

#include "kernels/scalars/boxed_type.h"

namespace opal::kernels::handles {

/// Never zero. Throws std::length_error beyond 2^30 live values.
Element add(const BoxedType& type, Object value);
/// Null unless `handle` stands for a value of this type.
Object find(const BoxedType& type, Element handle);

/// Unpinning frees the values that nothing holds.
void set_pinned(bool pinned);

/// The handles in one block of memory.
class Holdings {
 public:
  Holdings() = default;
  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;
  ~Holdings();

  /// Holds exactly the handles among `elements` from now on.
  void update(std::span<const Element> elements);

 private:
  std::vector<Element> held_;
};

}  // namespace opal::kernels::handles
