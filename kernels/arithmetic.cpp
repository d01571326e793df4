#include "kernels/arithmetic.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "kernels/functions.h"

#define OPAL_BUILD(name, runs) extern "C" const opal::kernels::Arithmetic* opal_kernels_##name();
#include "builds.inc"
#undef OPAL_BUILD

namespace opal::kernels {
namespace {

std::vector<const Arithmetic*> runnable_builds() {
  std::vector<const Arithmetic*> builds;
#define OPAL_HAS(feature) __builtin_cpu_supports(#feature)
#define OPAL_BUILD(name, runs) \
  if (runs) builds.push_back(opal_kernels_##name());
#include "builds.inc"
  return builds;
}

const Arithmetic& choose_build() {
  const auto builds = available_arithmetic();
  const char* wanted = std::getenv("OPAL_KERNELS");  // NOLINT(concurrency-mt-unsafe)
  if (wanted == nullptr || *wanted == '\0') return *builds.back();
  std::string names;
  for (const Arithmetic* build : builds) {
    if (build->name() == wanted) return *build;
    names.append(names.empty() ? "" : ", ").append(build->name());
  }
  throw std::invalid_argument("opal: OPAL_KERNELS is \"" + std::string(wanted) +
                              "\", but this processor can run only: " + names);
}

}  // namespace

Function find_function(std::string_view name) {
  const auto* found = std::find(kFunctionNames.begin(), kFunctionNames.end(), name);
  if (found == kFunctionNames.end()) {
    throw std::invalid_argument("opal: the kernels have no function \"" + std::string(name) + '"');
  }
  return static_cast<Function>(found - kFunctionNames.begin());
}

const Arithmetic& native_arithmetic() {
  static const Arithmetic& chosen = choose_build();
  return chosen;
}

std::span<const Arithmetic* const> available_arithmetic() {
  static const auto* const kBuilds = new std::vector(runnable_builds());
  return *kBuilds;
}

}  // namespace opal::kernels
