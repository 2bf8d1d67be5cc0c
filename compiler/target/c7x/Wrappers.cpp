#include "target/c7x/Wrappers.h"

namespace ferrule {
namespace {

using enum OpenPoint;
using Form = Wrapper::Form;

constexpr Wrapper kWrappers[] = {{"mmalib_conv2d_i8", Form::Conv, 8, ConvI8},
                                 {"mmalib_conv2d_i8_sliced", Form::SlicedConv, 8, ConvI8},
                                 {"mmalib_conv2d_i8_grouped_loop", Form::GroupedConv, 8, ConvI8},
                                 {"mmalib_conv2d_i16", Form::Conv, 16, ConvI16},
                                 {"mmalib_depthwise_conv2d_i8", Form::Depthwise, 8, DepthwiseI8},
                                 {"mmalib_depthwise_conv2d_i16", Form::Depthwise, 16, DepthwiseI16},
                                 {"mmalib_matmul_bias_i8", Form::Matmul, 8, MatmulI8},
                                 {"mmalib_matmul_bias_i16", Form::Matmul, 16, MatmulI16},
                                 {"mmalib_matmul_i16", Form::Product, 16, WideProducts},
                                 {"c7x_int8_max_pool", Form::Pool, 8, std::nullopt}};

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
