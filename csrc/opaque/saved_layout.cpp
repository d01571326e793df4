// Carries a layout through pickle and torch.save.
//
// The file holds the logical bytes. The layout is a key in the tensor's metadata, which PyTorch
// ignores on other devices: `opal.layout 1 ELEMENT_BYTES RANK SIZE... SPELLING`, where 1 is the
// format's version.
#include <torch/csrc/jit/serialization/pickler_helper.h>

#include <sstream>

#include "csrc/driver/relayout.h"
#include "csrc/opaque/layouts.h"
#include "csrc/opaque/runtime.h"

namespace opal::opaque {
namespace {

using Metadata = std::unordered_map<std::string, bool>;

constexpr std::string_view kPrefix = "opal.layout ";
constexpr int kVersion = 1;

/// Fake tensors and wrapper subclasses name the device too, but have no memory on it.
bool owns_allocation(const at::Tensor& tensor) {
  return !tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage() &&
         tensor.storage().data() != nullptr &&
         std::cmp_equal(tensor.storage().nbytes(), allocation_of(tensor).logical_bytes());
}

void save(const at::Tensor& tensor, Metadata& metadata) {
  const auto lock = lock_simulation();
  const Placement* placement =
      owns_allocation(tensor) ? allocation_of(tensor).placement() : nullptr;
  if (placement == nullptr) return;
  std::string key(kPrefix);
  const auto append = [&](auto number) { key += std::to_string(number) + ' '; };
  append(kVersion);
  append(placement->element_bytes());
  append(placement->shape().size());
  for (const std::int64_t size : placement->shape()) append(size);
  metadata[key + placement->layout().str()] = true;
}

Placement parse(const std::string& key) {
  std::istringstream fields(key.substr(kPrefix.size()));
  int version = 0;
  fields >> version;
  TORCH_CHECK_VALUE(version == kVersion, "opal: the saved layout has format version ", version,
                    ", but this release reads ", kVersion, ". Load with map_location=\"cpu\"");
  std::int64_t element_bytes = 0;
  std::size_t rank = 0;
  fields >> element_bytes >> rank;
  Dims shape;
  for (std::int64_t size = 0; shape.size() < rank && fields >> size;) shape.push_back(size);
  std::string spelling;
  std::getline(fields >> std::ws, spelling);
  TORCH_CHECK_VALUE(fields && element_bytes > 0 && 16 % element_bytes == 0,
                    "opal: the saved layout \"", key, "\" is damaged");
  return {Layout::parse(spelling), shape, element_bytes};
}

void load(const at::Tensor& tensor, Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(kPrefix) || !owns_allocation(tensor)) continue;
    const Placement placement = parse(key);
    Scope scope("opal::relayout");
    driver::Allocation& allocation = allocation_of(tensor);
    TORCH_CHECK_VALUE(placement.logical_bytes() == allocation.logical_bytes(),
                      "opal: the saved layout \"", key, "\" does not fit its storage");
    driver::relayout(scope.driver(), allocation, placement, "the layout that it was saved in");
  }
}

const bool kRegistered = [] {
  torch::jit::TensorBackendMetaRegistry(c10::DeviceType::PrivateUse1, translated<save>,
                                        translated<load>);
  return true;
}();

}  // namespace
}  // namespace opal::opaque
