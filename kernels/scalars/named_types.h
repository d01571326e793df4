// The scalar types that users ask for by name: "traced", the rounding formats, and plug-ins.
#pragma once

#include "kernels/scalars/scalar_type.h"

namespace opal::kernels {

/// The same arguments always give the same id. Only a rounding format takes an accumulator, which
/// is float32 if left empty. Throws std::invalid_argument, with the names that there are.
ScalarId named_scalar_type(std::string_view name, std::string_view accumulator = {});

/// Runs while a library loads, where nothing may throw. So a name that is taken is reported on use.
void offer_scalar_type(std::unique_ptr<ScalarType> type);

}  // namespace opal::kernels
