// Softmax and batch normalisation.
#include "csrc/driver/lower_norm.h"
#include "csrc/opaque/call.h"

namespace opal::opaque {
namespace {

template <bool logarithm>
void softmax(Call& call) {
  const View input = call.tensor("self");
  call.validate(is_real(input.type));
  const int dim = call.dim("dim", input.rank());
  const ElementType type = call.flag("half_to_float") ? ElementType::float32 : input.type;
  driver::softmax(call.driver(), call.result(0, {input.sizes, type}), input, dim, logarithm);
}

void batch_norm(Call& call) {
  const View input = call.tensor("input");
  call.validate(input.rank() >= 2 && is_real(input.type));
  const Dims channels{input.sizes[1]};
  ElementType statistics_type = input.type;
  const auto per_channel = [&](std::string_view name) {
    const driver::OptionalView view = call.optional_tensor(name);
    if (view) {
      call.validate(view->sizes == channels &&
                    (view->type == input.type || view->type == ElementType::float32));
      statistics_type = view->type;
    }
    return view;
  };
  const driver::BatchNorm norm{per_channel("weight"),       per_channel("bias"),
                               per_channel("running_mean"), per_channel("running_var"),
                               call.real("momentum"),       call.real("eps")};
  const bool training = call.flag("training");
  call.validate(training ? input.numel() > 0 : norm.running_mean && norm.running_variance);

  const View out = call.result(0, {input.sizes, input.type, {&input, 1}});
  const View mean = call.result(1, {training ? channels : Dims{0}, statistics_type});
  const View inverse_deviation = call.result(2, {mean.sizes, statistics_type});
  if (training) {
    driver::batch_norm_training(call.driver(), out, mean, inverse_deviation, input, norm);
  } else {
    driver::batch_norm_inference(call.driver(), out, input, norm);
  }
}

const NativeOperators kOperators({
    {"_softmax", softmax<false>},
    {"_log_softmax", softmax<true>},
    {"native_batch_norm", batch_norm},
    {"_native_batch_norm_legit", batch_norm},
    {"_native_batch_norm_legit_no_training", batch_norm},
});

}  // namespace
}  // namespace opal::opaque
