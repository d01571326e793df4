// Profiles, whose records cross into Python as dictionaries.
#include <pybind11/stl.h>

#include <string>
#include <utility>
#include <vector>

#include "csrc/opaque/bindings.h"
#include "csrc/opaque/runtime.h"

namespace py = pybind11;
using namespace py::literals;

namespace opal::opaque {
namespace {

const char* kind_name(driver::RecordKind kind) {
  switch (kind) {
    case driver::RecordKind::transfer: return "transfer";
    case driver::RecordKind::fallback: return "fallback";
    case driver::RecordKind::conversion: return "conversion";
    case driver::RecordKind::native: break;
  }
  return "native";
}

py::list to_list(const std::vector<driver::TensorDescription>& tensors) {
  py::list result;
  for (const auto& [shape, dtype, layout] : tensors) {
    result.append(py::dict("shape"_a = shape, "dtype"_a = dtype, "layout"_a = layout));
  }
  return result;
}

py::dict to_dict(const driver::Record& record) {
  py::dict counters;
  for (std::size_t i = 0; i < kCounterNames.size(); ++i) {
    counters[py::str(kCounterNames[i])] = record.counters.values[i];
  }
  py::list spans;
  for (const Span& span : record.spans) {
    const auto opcode = static_cast<Opcode>(span.work);
    spans.append(py::make_tuple(span.core,
                                span.work == 0 ? "host link" : name_of(engine_of(opcode)),
                                kSpanNames[span.work], span.start, span.end));
  }
  return py::dict("name"_a = record.name, "module"_a = record.module,
                  "kind"_a = kind_name(record.kind), "note"_a = record.note,
                  "inputs"_a = to_list(record.inputs), "outputs"_a = to_list(record.outputs),
                  "macs"_a = record.macs, "counters"_a = counters, "start"_a = record.start,
                  "spans"_a = spans);
}

template <typename Function>
auto with_driver(Function function) {
  const auto lock = lock_simulation();
  return translate_errors([&] { return function(the_driver()); });
}

std::size_t begin_profile(bool trace) {
  return with_driver([&](driver::Driver& driver) { return driver.begin_profile(trace); });
}

py::list end_profile(std::size_t start) {
  const auto records =
      with_driver([&](driver::Driver& driver) { return driver.end_profile(start); });
  py::list result;
  for (const driver::Record& record : records) result.append(to_dict(record));
  return result;
}

void set_module(std::string name) {
  with_driver([&](driver::Driver& driver) { driver.set_module(std::move(name)); });
}

Cycles cycles() {
  return with_driver([](driver::Driver& driver) { return driver.counters()[Counter::cycles]; });
}

}  // namespace

void bind_profile(py::module_& module) {
  module.def("begin_profile", begin_profile, "trace"_a = false);
  module.def("end_profile", end_profile, "start"_a);
  module.def("set_module", set_module, "name"_a);
  module.def("cycles", cycles);
}

}  // namespace opal::opaque
