#include "csrc/opaque/errors.h"

#include <c10/util/Exception.h>

#include "csrc/driver/allocation.h"
#include "csrc/opaque/interpreter.h"
#include "sim/spec/fault.h"

namespace opal::opaque {

void rethrow_translated() {
  try {
    throw;
  } catch (const driver::OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  } catch (const DeviceFault& fault) {
    if (fault.code() == FaultCode::bad_index) C10_THROW_ERROR(IndexError, fault.what());
    raise_device_fault(fault.what());
  }
}

}  // namespace opal::opaque
