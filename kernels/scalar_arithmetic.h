// All the kernels, instantiated on one scalar policy (see scalar.h).
#pragma once

#include <string>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/copy.h"
#include "kernels/matmul.h"
#include "kernels/scalar.h"
#include "kernels/vector.h"

namespace opal::kernels {

template <ScalarPolicy Policy>
class ScalarArithmetic final : public Arithmetic {
 public:
  explicit ScalarArithmetic(std::string name, Policy policy = {})
      : name_(std::move(name)), policy_(std::move(policy)) {}

  std::string_view name() const override { return name_; }
  void copy(const CopyJob& job) const override { run_copy(policy_, job); }
  void matmul(const MatmulJob& job) const override { run_matmul(policy_, job); }
  void vector(const VectorJob& job) const override { run_vector(policy_, job); }

 private:
  std::string name_;
  Policy policy_;
};

}  // namespace opal::kernels
