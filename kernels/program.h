// Runs a vector program on a strip of points, an instruction at a time.
//
// Each register has a slot in both domains. Compiling a job picks a loop for each instruction, and
// inserts a conversion wherever a register is first read in the domain that it was not made in.
#pragma once

#include <bitset>

#include "kernels/formats.h"
#include "kernels/functions.h"
#include "kernels/nest.h"

namespace opal::kernels {

/// The most points in a strip: enough to hide the interpreter, few enough to stay in the L1 cache.
inline constexpr std::int64_t kStrip = 512;

/// A strip of values. The padding keeps strips from falling on the same cache sets.
template <class Value>
struct alignas(64) Strip : std::array<Value, kStrip + 16> {};

template <class Real>
class Program {
 public:
  using Integer = std::int64_t;

  /// Prepares `job` for strips of up to `points`, with its result in the output's domain.
  void compile(const VectorJob& job, std::int64_t points) {
    job_ = &job;
    points_ = points;
    step_count_ = 0;
    ready_.reset();
    for (std::size_t i = 0; i < job.inputs.size(); ++i) define(i, reads_real(job.inputs[i]));
    for (std::size_t i = 0; i < job.constants.size(); ++i) {
      real_[kMaxInputs + i] = job.constants[i].is_real;
    }
    for (std::size_t i = 0; i < job.instructions.size(); ++i) {
      compile(job.instructions[i], kFirstResult + i);
    }
    if (job.output.format == Format::boolean) {
      const Slot from = read(job.result, real_[job.result]);
      result_ = define(kRegisters - 1, false);
      emit(real_[job.result] ? cast<Real, bool> : cast<Integer, bool>, result_, {from, from, from});
    } else {
      result_ = read(job.result, is_real(job.output.format));
    }
  }

  static bool reads_real(const Operand& input) {
    return input.data != nullptr && is_real(input.format);
  }

  /// A register's own memory, which it uses unless it is bound elsewhere.
  template <class Value>
  Value* storage(std::size_t index) {
    if constexpr (std::is_same_v<Value, Integer>) {
      return integers_[index].data();
    } else {
      return reals_[index].data();
    }
  }

  template <class Value>
  void bind(std::size_t input, Value* values) {
    slots_[slot(input, !std::is_same_v<Value, Integer>)] = values;
  }

  /// Returns the result, which is at `target` if that is given and the last step can write there.
  template <class Value>
  const Value* run(std::int64_t points, Value* target = nullptr) {
    if (step_count_ > 0 && steps_[step_count_ - 1].to == result_) {
      slots_[result_] = target != nullptr ? target : storage<Value>(result_ / 2);
    }
    for (const Step& step : std::span(steps_.data(), step_count_)) {
      step.loop(points, slots_[step.to], slots_[step.from[0]], slots_[step.from[1]],
                slots_[step.from[2]]);
    }
    return static_cast<const Value*>(slots_[result_]);
  }

 private:
  static constexpr std::size_t kFirstResult = kMaxInputs + kMaxConstants;
  // The last one holds the result's truth, for a boolean output.
  static constexpr std::size_t kRegisters = kFirstResult + kMaxInstructions + 1;

  using Slot = std::uint8_t;
  using Loop = void (*)(std::int64_t, void*, const void*, const void*, const void*);
  struct Step {
    Loop loop;
    Slot to;
    std::array<Slot, 3> from;
  };
  struct Variant {
    Loop loop = nullptr;
    bool real_result = false;
  };
  struct Entry {
    int arity;
    bool selects;
    std::array<std::array<Variant, 2>, 2>
        variants;  // By the first source's domain, then the rest's.
  };

  template <class From, class To,
            class Held = std::conditional_t<std::is_same_v<To, bool>, Integer, To>>
  static void cast(std::int64_t points, void* to, const void* from, const void*, const void*) {
    for (std::int64_t i = 0; i < points; ++i) {
      static_cast<Held*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
    }
  }

  template <class F, class To, class A, class... Rest>
  [[gnu::flatten]] static void map(std::int64_t points, void* to, const void* a, const void* b,
                                   const void* c) {
    const auto run = [&](const auto*... from) {
      OPAL_ELEMENTWISE
      for (std::int64_t i = 0; i < points; ++i)
        static_cast<To*>(to)[i] = convert<To>(F{}(from[i]...));
    };
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      [[maybe_unused]] const std::array rest{b, c};
      run(static_cast<const A*>(a), static_cast<const Rest*>(rest[kIndex])...);
    }
    (std::index_sequence_for<Rest...>{});
  }

  template <class F, class... Sources>
  static constexpr Variant variant_on() {
    if constexpr (std::is_invocable_v<F, const Sources&...>) {
      constexpr bool kReal = !std::is_integral_v<std::invoke_result_t<F, const Sources&...>>;
      return {map<F, std::conditional_t<kReal, Real, Integer>, Sources...>, kReal};
    } else {
      return {};
    }
  }

  template <class F, class First, class Rest>
  static constexpr Variant variant() {
    if constexpr (F::kArity == 1) return variant_on<F, First>();
    if constexpr (F::kArity == 2) return variant_on<F, First, Rest>();
    if constexpr (F::kArity == 3) return variant_on<F, First, Rest, Rest>();
  }

  static const Entry& entry(Function function) {
    static constexpr auto kEntries = tabulate_functions([]<class F>(F) {
      return Entry{F::kArity,
                   std::is_same_v<F, function::Select>,
                   {{{variant<F, Integer, Integer>(), variant<F, Integer, Real>()},
                     {variant<F, Real, Integer>(), variant<F, Real, Real>()}}}};
    });
    return kEntries.at(static_cast<std::size_t>(function));
  }

  static Slot slot(std::size_t index, bool real) { return static_cast<Slot>(2 * index + real); }

  void compile(const Instruction& instruction, std::size_t result) {
    const Entry& function = entry(instruction.function);
    const bool first_real = function.selects ? real_[instruction.sources[0]] : instruction.real;
    const Variant& chosen = function.variants[first_real][instruction.real];
    if (chosen.loop == nullptr) {
      throw UnsupportedFunction(kFunctionNames[static_cast<std::size_t>(instruction.function)]);
    }
    std::array<Slot, 3> from{};
    for (int i = 0; i < function.arity; ++i) {
      from[i] = read(instruction.sources[i], i == 0 ? first_real : instruction.real);
    }
    emit(chosen.loop, define(result, chosen.real_result), from);
  }

  void emit(Loop loop, Slot to, std::array<Slot, 3> from) {
    steps_[step_count_++] = {loop, to, from};
  }

  Slot claim(std::size_t index, bool real) {
    const Slot claimed = slot(index, real);
    ready_[claimed] = true;
    slots_[claimed] = real ? static_cast<void*>(storage<Real>(index)) : storage<Integer>(index);
    return claimed;
  }

  Slot define(std::size_t index, bool real) {
    real_[index] = real;
    return claim(index, real);
  }

  /// The slot with a register's value in this domain.
  Slot read(std::size_t index, bool real) {
    if (ready_[slot(index, real)]) return slot(index, real);
    const Slot to = claim(index, real);
    if (index >= kMaxInputs && index < kFirstResult) {
      real ? broadcast<Real>(index) : broadcast<Integer>(index);
    } else {
      emit(real ? cast<Integer, Real> : cast<Real, Integer>, to, {slot(index, !real)});
    }
    return to;
  }

  template <class Value>
  void broadcast(std::size_t index) {
    const Constant& constant = job_->constants[index - kMaxInputs];
    std::fill_n(storage<Value>(index), points_,
                constant.is_real ? convert<Value>(convert<Real>(constant.real))
                                 : convert<Value>(constant.integer));
  }

  std::array<Strip<Real>, kRegisters> reals_;
  std::array<Strip<Integer>, kRegisters> integers_;
  std::array<void*, 2 * kRegisters> slots_{};
  std::array<bool, kRegisters> real_{};  // The domain that each register was made in.
  std::bitset<2 * kRegisters> ready_;
  std::array<Step, 2 * kRegisters> steps_{};  // No slot is written twice.
  std::size_t step_count_ = 0;
  Slot result_ = 0;
  const VectorJob* job_ = nullptr;
  std::int64_t points_ = 0;
};

}  // namespace opal::kernels
