#include "csrc/opaque/layouts.h"

#include <ATen/ops/clone_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/empty_like_compositeexplicitautograd_dispatch.h>
#include <torch/library.h>

#include "csrc/driver/relayout.h"
#include "csrc/opaque/operand.h"
#include "csrc/opaque/runtime.h"
#include "csrc/opaque/tensor_impl.h"

namespace opal::opaque {
namespace {

at::Tensor empty_like(const at::Tensor& self, std::optional<at::ScalarType> dtype,
                      std::optional<at::Layout> layout, std::optional<at::Device> device,
                      std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  at::Tensor result =
      at::compositeexplicitautograd::empty_like(self, dtype, layout, device, pin_memory, format);
  if (on_device(self) && on_device(result) && allocation_of(self).placement() != nullptr) {
    inherit_layout(result, view_of(self));
  }
  return result;
}

at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> format) {
  if (allocation_of(self).placement() == nullptr) {
    return at::compositeexplicitautograd::clone(self, format);
  }
  return empty_like(self, {}, {}, {}, {}, format).copy_(self);
}

}  // namespace

driver::Allocation& allocation_of(const at::Tensor& tensor) {
  if (!on_device(tensor)) refuse_mixed_devices(tensor.device());
  return *handle_of(tensor).location().allocation;
}

bool inherit_layout(const at::Tensor& fresh, const driver::View& source) {
  if (source.allocation->placement() == nullptr) return false;
  std::optional<Placement> placement = driver::inherited_placement(view_of(fresh), source);
  if (placement) the_driver().allocator().lay_out(allocation_of(fresh), *std::move(placement));
  return placement.has_value();
}

void relayout(const at::Tensor& tensor, const Layout& layout, const Dims& shape, std::string note) {
  const Placement placement(layout, shape, tensor.element_size());
  Scope scope("opal::relayout");
  driver::Allocation& allocation = allocation_of(tensor);
  TORCH_CHECK_VALUE(placement.logical_bytes() == allocation.logical_bytes(), "opal: the shape ",
                    at::IntArrayRef(shape), " is not that of the tensor's whole allocation");
  driver::relayout(scope.driver(), allocation, placement, std::move(note));
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty_like", TORCH_FN(translated<empty_like>));
  library.impl("clone", TORCH_FN(translated<clone>));
}

}  // namespace opal::opaque
