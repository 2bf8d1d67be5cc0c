#include "target/c7x/Wrappers.h"

namespace ferrule {
namespace {

constexpr Wrapper kWrappers[] = {
    {"mmalib_conv2d_i8", Wrapper::Form::Conv, 8, /*isRoundingConfirmed=*/true},
    {"mmalib_conv2d_i8_sliced", Wrapper::Form::SlicedConv, 8, /*isRoundingConfirmed=*/true},
    {"mmalib_conv2d_i8_grouped_loop", Wrapper::Form::GroupedConv, 8, /*isRoundingConfirmed=*/true},
    {"mmalib_conv2d_i16", Wrapper::Form::Conv, 16},
    {"mmalib_depthwise_conv2d_i8", Wrapper::Form::Depthwise, 8},
    {"mmalib_depthwise_conv2d_i16", Wrapper::Form::Depthwise, 16},
    {.name = "mmalib_matmul_bias_i8",
     .form = Wrapper::Form::Matmul,
     .bits = 8,
     .isBiasConfirmed = false},
    {"mmalib_matmul_bias_i16", Wrapper::Form::Matmul, 16},
    {"c7x_int8_max_pool", Wrapper::Form::Pool, 8, /*isRoundingConfirmed=*/true}};

} // namespace

const Wrapper *Wrapper::named(llvm::StringRef name) {
  for (const Wrapper &wrapper : kWrappers)
    if (wrapper.name == name)
      return &wrapper;
  return nullptr;
}

const Wrapper *Wrapper::of(Form form, unsigned bits) {
  for (const Wrapper &wrapper : kWrappers)
    if (wrapper.form == form && wrapper.bits == bits)
      return &wrapper;
  return nullptr;
}

} // namespace ferrule
