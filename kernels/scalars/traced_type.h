// The scalar type "traced": each value is a float that remembers how it came about.
//
// A value owns its operands, so a graph lives as long as a tensor refers to it.
#pragma once

#include "kernels/scalars/boxed_type.h"

namespace opal::kernels {

ScalarId traced_type();

/// The part of a trace that leads to some outputs. Operands stand before their users, and the
/// inputs come first of all.
struct FlatGraph {
  struct Node {
    std::string_view function;  ///< "input", "constant", or a name from kernels/functions.h.
    std::vector<std::int32_t> operands;
    float value;
  };
  std::vector<Node> nodes;
  std::vector<std::int32_t> outputs;
  /// An input has gone into a mask, an index or a branch, which no node stands for.
  bool decided = false;
};

/// The graph stops at `inputs`. Throws if two of them are one and the same value.
FlatGraph flatten_trace(std::span<const Object> outputs, std::span<const Object> inputs);

}  // namespace opal::kernels
