// The float32 kernels for one instruction set, which OPAL_BUILD names.
#include "kernels/scalar_arithmetic.h"

#define OPAL_QUOTE(name) #name
#define OPAL_NAME(name) OPAL_QUOTE(name)
#define OPAL_JOIN(name) opal_kernels_##name
#define OPAL_ENTRY(name) OPAL_JOIN(name)

extern "C" const opal::kernels::Arithmetic* OPAL_ENTRY(OPAL_BUILD)() {
  using opal::kernels::Float32;
  using opal::kernels::ScalarArithmetic;
  // Never destroyed, as the device may still run while the process exits.
  static const auto* const kArithmetic = new ScalarArithmetic<Float32>(OPAL_NAME(OPAL_BUILD));
  return kArithmetic;
}
