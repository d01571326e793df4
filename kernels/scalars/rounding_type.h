// A scalar type that rounds to a narrow format. An element is the float32 of its rounded value.
//
// Values are rounded when they become a tensor's. The vector unit keeps float32 until then, and
// the array keeps its sums in the accumulator's format.
#pragma once

#include "kernels/scalars/number_format.h"
#include "kernels/scalars/scalar_type.h"

namespace opal::kernels {

/// Without an `accumulator`, the array sums in float32.
std::unique_ptr<ScalarType> make_rounding_type(std::string name, NumberFormat format,
                                               std::optional<NumberFormat> accumulator);

}  // namespace opal::kernels
