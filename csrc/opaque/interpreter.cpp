#include "csrc/opaque/interpreter.h"

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <optional>

#include "csrc/opaque/bindings.h"

namespace py = pybind11;

namespace opal::opaque {
namespace {

py::handle device_fault_type;

}  // namespace

void without_gil(const std::function<void()>& wait) {
  std::optional<py::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
  wait();
}

void check_signals() {
  // Python runs handlers on its main thread alone. Another would wait for the GIL in vain, and be
  // killed inside the simulation if the interpreter were exiting.
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void raise_device_fault(const char* message) {
  const py::gil_scoped_acquire gil;
  PyErr_SetString(device_fault_type.ptr(), message);
  throw py::error_already_set();
}

void bind_device_fault(py::module_& module) {
  device_fault_type = PyErr_NewExceptionWithDoc(
      "torch_opal._C.DeviceFault", "The device stopped on a command.", PyExc_RuntimeError, nullptr);
  if (!device_fault_type) throw py::error_already_set();
  module.attr("DeviceFault") = device_fault_type;
}

}  // namespace opal::opaque
