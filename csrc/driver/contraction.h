// A loop nest for the array: out = epilogue(sum over the k loops of a * b).
//
// Matrix products and convolutions are both this. The sums stay in the accumulator until they are
// complete, and the epilogue runs on them there, so no partial result reaches DRAM.
#pragma once

#include <functional>
#include <vector>

#include "csrc/driver/driver.h"
#include "csrc/driver/expr.h"
#include "sim/spec/command.h"

namespace opal::driver {

/// Maps the sums to the output. `read` gives a further operand, which broadcasts against the
/// output.
using Epilogue =
    std::function<Expr(const Expr& sums, const std::function<Expr(const View&)>& read)>;

struct Contraction {
  /// Among loops of one role, the later ones are the first to be whole in a tile.
  int add_loop(LoopRole role, std::int64_t extent) {
    roles.push_back(role);
    extents.push_back(extent);
    return static_cast<int>(roles.size()) - 1;
  }

  std::vector<LoopRole> roles;
  Dims extents;
  Access a, b;
  /// It runs on the engine that `driver.depthwise` names.
  bool depthwise = false;
};

constexpr bool is_summed(LoopRole role) { return role == LoopRole::k || role == LoopRole::tap; }

/// The type in which the array adds products of this type.
constexpr ElementType sum_type(ElementType type) {
  return is_real(type) ? ElementType::float32 : ElementType::int32;
}

/// Types that the array does not multiply go to the vector unit.
void contract(Driver& driver, Contraction contraction, Access output,
              const std::function<Expr(const Expr& sums)>& finish);

}  // namespace opal::driver
