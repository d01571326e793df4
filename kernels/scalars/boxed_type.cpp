#include "kernels/scalars/boxed_type.h"

#include <cmath>
#include <utility>

#include "kernels/scalar_arithmetic.h"
#include "kernels/scalars/boxed.h"
#include "kernels/scalars/handle_table.h"

namespace opal::kernels {
namespace {

thread_local std::exception_ptr latest_error;

/// Zero, the infinities and NaN keep their float bits, which are no handles.
bool is_number(Element element) {
  return element == 0 || !std::isfinite(std::bit_cast<float>(element));
}

struct Handles {
  using Real = Boxed;
  using Accumulator = Boxed;

  Boxed load(Element element) const {
    if (is_number(element)) return Boxed(std::bit_cast<float>(element));
    // Bits that are no handle can come only from a buffer that nothing has written.
    Object object = handles::find(*type, element);
    return object ? Boxed(std::move(object)) : Boxed(NAN);
  }

  Element store(const Boxed& value) const {
    const double number = value.number().value_or(0);
    return std::isfinite(number) ? type->box(value.object())
                                 : std::bit_cast<Element>(static_cast<float>(number));
  }

  const BoxedType* type;
};

class Running {
 public:
  explicit Running(const BoxedType& type) : outer_(std::exchange(Boxed::running_type(), &type)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { Boxed::running_type() = outer_; }

 private:
  const BoxedType* outer_;
};

void run_job(const BoxedType& type, const std::function<void()>& job) {
  const Running running(type);
  try {
    type.enter(job);
  } catch (const ArithmeticError&) {
    throw;
  } catch (...) {
    // The engines know only standard exceptions, and keep only their text.
    latest_error = std::current_exception();
    throw std::runtime_error("the scalar type \"" + type.name() + "\" raised an exception");
  }
}

class BoxedArithmetic final : public Arithmetic {
 public:
  explicit BoxedArithmetic(const BoxedType& type) : type_(type), kernels_(type.name(), {&type}) {}

  std::string_view name() const override { return kernels_.name(); }
  void copy(const CopyJob& job) const override {
    const bool converts = job.to_format != job.from_format || job.accumulate;
    if (!converts || (job.to_format != Format::float32 && job.from_format != Format::float32)) {
      return native_arithmetic().copy(job);
    }
    run_job(type_, [&] { kernels_.copy(job); });
  }
  void matmul(const MatmulJob& job) const override {
    run_job(type_, [&] { kernels_.matmul(job); });
  }
  void vector(const VectorJob& job) const override {
    run_job(type_, [&] { kernels_.vector(job); });
  }

 private:
  const BoxedType& type_;
  ScalarArithmetic<Handles> kernels_;
};

}  // namespace

Element BoxedType::box(Object value) const { return handles::add(*this, std::move(value)); }

Object BoxedType::unbox(Element element) const {
  const Running running(*this);
  return Handles{this}.load(element).object();
}

const Arithmetic& BoxedType::arithmetic() const {
  if (!arithmetic_) arithmetic_ = std::make_unique<BoxedArithmetic>(*this);
  return *arithmetic_;
}

void BoxedType::lift(const CopyJob& job) const {
  run_job(*this, [&] { ScalarType::lift(job); });
}

Element BoxedType::encode(float value) const {
  const Running running(*this);
  return Handles{this}.store(Boxed(value));
}

float BoxedType::decode(Element element) const {
  const Running running(*this);
  const Boxed value = Handles{this}.load(element);
  const std::optional<double> number = value.number() ? value.number() : to_double(value.object());
  if (!number) refuse_missing(*this, "a conversion to a number");
  return static_cast<float>(*number);
}

bool in_boxed_job() { return Boxed::running_type() != nullptr; }

std::exception_ptr take_boxed_error() { return std::exchange(latest_error, nullptr); }

}  // namespace opal::kernels
