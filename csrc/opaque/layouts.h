// Layouts of tensors: setting one, and passing one on to a new tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "csrc/driver/view.h"

namespace opal::opaque {

driver::Allocation& allocation_of(const at::Tensor& tensor);

/// Gives a tensor that holds nothing yet the layout that it inherits from `source`, if any. Returns
/// whether it did.
bool inherit_layout(const at::Tensor& fresh, const driver::View& source);

/// Rearranges the tensor's allocation in place. `shape` is that of its logical buffer.
void relayout(const at::Tensor& tensor, const Layout& layout, const Dims& shape, std::string note);

}  // namespace opal::opaque
