// QuantizeLinear and DequantizeLinear, and the QLinear operators as dequantise, operate, quantise.
#include "import/build/Encoding.h"
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "ir/NN.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

struct Parameters {
  Tensor scale;
  std::optional<Tensor> zeroPoint;
  /// Ignored where there is one scale.
  int64_t axis = 1;
  /// How many indices of `axis` share an entry, or 0 if `scale` is a list along it.
  int64_t blockSize = 0;
  /// An encoded type to round the quotient to.
  std::optional<DType> precision;
  Rounding rounding;
};

/// Inputs `i` and `i + 1` as a scale and a zero point.
Parameters parametersAt(Node &node, int64_t i, int64_t axis = 1) {
  return {node.floatInput(i), node.optionalInput(i + 1), axis};
}

/// Checks the parameters against `x`, and gives a single scale or zero point rank 0.
Parameters normalized(Builder &b, const Tensor &x, Parameters p) {
  if (p.zeroPoint && p.zeroPoint->hasOneElement())
    p.zeroPoint = b.reshape(*p.zeroPoint, {});
  if (p.scale.hasOneElement())
    p.scale = b.reshape(p.scale, {});
  if (p.zeroPoint && p.zeroPoint->rank() > 0) {
    if (p.scale.rank() == 0)
      p.scale = b.broadcast(p.scale, p.zeroPoint->shape);
    require(p.zeroPoint->shape == p.scale.shape,
            "the scale has shape {0}, but the zero point has {1}", p.scale.shape,
            p.zeroPoint->shape);
  }
  require(p.blockSize >= 0, "block_size {0} is negative", p.blockSize);
  if (p.scale.rank() == 0)
    return {p.scale, p.zeroPoint, 0, 0, p.precision, p.rounding};
  p.axis = normalizeAxis(p.axis, x.rank());
  Shape expected{x.shape[p.axis]};
  if (p.blockSize > 0) {
    expected = x.shape;
    expected[p.axis] = expected[p.axis].ceilDiv(p.blockSize);
  }
  require(mustEqual(p.scale.shape, expected),
          "the scale has shape {0}, but axis {1} of shape {2} needs {3}", p.scale.shape, p.axis,
          x.shape, expected);
  return p;
}

/// The `nn` operation, if it can express the parameters.
template <typename Op>
std::optional<Tensor> buildOperation(Builder &b, const Tensor &x, const Parameters &p, DType result,
                                     DType integer) {
  if (p.blockSize > 0 || p.scale.type != DType::F32 || x.isEmpty() || p.precision ||
      !isInteger(integer))
    return std::nullopt;
  std::optional<SmallVector<double>> scales = b.knownReals(p.scale);
  if (!scales || !llvm::all_of(*scales, [](double s) { return s > 0 && std::isfinite(s); }))
    return std::nullopt;
  std::optional<SmallVector<double>> zeros =
      p.zeroPoint ? b.knownReals(*p.zeroPoint) : SmallVector<double>{0};
  if (!zeros)
    return std::nullopt;
  zeros->resize(scales->size(), zeros->front());
  IntegerAttr axis;
  if (p.scale.rank() > 0)
    axis = b.ir().getIntegerAttr(b.ir().getIntegerType(64, /*isSigned=*/true), p.axis);
  Value input = b.valueOf(x);
  Value output = b.empty(result, x.shape);
  return Tensor{result, x.shape,
                Op::create(b.ir(), b.loc(), output.getType(), input, output,
                           llvm::to_vector_of<float>(*scales), llvm::to_vector_of<int64_t>(*zeros),
                           axis, isUnsigned(integer))};
}

/// Applies `formula` to each element, its scale and its zero point.
Tensor mapWithParameters(Builder &b, const Tensor &x, const Parameters &p, DType integer,
                         function_ref<Scalar(Scalar, Scalar, Scalar)> formula) {
  // As operands, the parameters leave the operation elementwise, so that it fuses.
  if (p.blockSize == 0) {
    SmallVector<Operand, 3> operands{x, {p.scale, Integers(p.scale.rank(), p.axis)}};
    if (p.zeroPoint)
      operands.emplace_back(*p.zeroPoint, Integers(p.zeroPoint->rank(), p.axis));
    return b.compute(x.shape, operands, [&](Scalars e) {
      return formula(e[0], e[1], p.zeroPoint ? e[2] : b.scalar(integer, 0));
    });
  }
  return b.map(x, [&](const Scalar &element) {
    SmallVector<Scalar> entry = b.indices(0, x.rank());
    entry[p.axis] = entry[p.axis] / p.blockSize;
    auto read = [&](const Tensor &t) { return b.load(t, t.rank() > 0 ? entry : Scalars()); };
    Scalar scale = read(p.scale);
    return formula(element, scale, p.zeroPoint ? read(*p.zeroPoint) : b.scalar(integer, 0));
  });
}

/// `quotient`, rounded and shifted by `zero`, within the range of the integer `type`.
Scalar roundToInteger(const Scalar &quotient, const Scalar &zero, DType type) {
  Builder &b = quotient.builder();
  int64_t count = int64_t{1} << codeBits(type);
  int64_t least = isUnsigned(zero.type()) ? 0 : -count / 2;
  if (quotient.type() == DType::F32 && !isEncoded(type)) {
    auto rounded = [&](const nn::Saturation &range) {
      Value whole = nn::RoundSaturateOp::create(b.ir(), b.loc(), b.ir().getI32Type(),
                                                quotient.stored(), range);
      return Scalar(b, whole, DType::I32);
    };
    Scalar offset = zero.to(DType::I32);
    if (std::optional<int64_t> fixed = getConstantIntValue(offset.stored()))
      return rounded({*fixed, least, least + count - 1}).to(type);
    return clamp(rounded({0, -count, count}) + offset, least, least + count - 1).to(type);
  }
  Scalar shifted = roundEven(quotient) + zero.to(quotient.type());
  Scalar low = b.scalar(quotient.type(), least);
  // As in `nn.quantize`, NaN gives the least value.
  return select(shifted > low, minimum(shifted, least + count - 1), low).to(type);
}

Tensor quantize(Builder &b, Tensor x, Parameters p, DType type) {
  DType wide = arithmeticType(type);
  require(!p.zeroPoint || p.zeroPoint->type == wide, "the output is {0}, but its zero point is not",
          type);
  require(isInteger(wide) ? bitsOf(type) <= 16 : bitsOf(type) == 8 && isEncoded(type),
          "cannot quantise to {0}", type);
  x = b.cast(x, p.scale.type);
  p = normalized(b, x, p);
  if (std::optional<Tensor> result = buildOperation<nn::QuantizeOp>(b, x, p, type, type))
    return *result;
  return mapWithParameters(
      b, x, p, wide, [&](const Scalar &element, const Scalar &scale, const Scalar &zero) {
        auto rounded = [&](const Scalar &e) {
          return e.to(p.precision.value_or(x.type)).to(x.type);
        };
        Scalar dividend = rounded(element);
        Scalar quotient = rounded(dividend / rounded(scale));
        if (isInteger(wide))
          return roundToInteger(quotient, zero, type);
        // Adding zero would lose the sign of -0.
        return encode(select(equal(zero, 0), quotient, quotient + zero.to(x.type)), type,
                      p.rounding);
      });
}

/// `x` holds floats where the model has floats of eight bits or fewer.
Tensor dequantize(Builder &b, const Tensor &x, Parameters p) {
  require(x.type != DType::Bool && bitsOf(x.type) <= 32, "cannot dequantise {0}", x.type);
  require(!p.zeroPoint || p.zeroPoint->type == x.type,
          "the input is {0}, but its zero point is not", x.type);
  p = normalized(b, x, p);
  if (std::optional<Tensor> result = buildOperation<nn::DequantizeOp>(b, x, p, DType::F32, x.type))
    return *result;
  if (p.blockSize > 0 && isInteger(x.type) && bitsOf(x.type) == 8) {
    Tensor zeros = p.zeroPoint.value_or(b.constant(x.type, {}, [](MutableArrayRef<char>) {}));
    return dequantizeBlocks(b, {x, p.scale, zeros, p.axis, p.blockSize});
  }
  DType wide = isFloat(x.type) ? x.type : bitsOf(x.type) < 32 ? DType::I32 : DType::I64;
  return mapWithParameters(b, x, p, x.type,
                           [&](const Scalar &element, const Scalar &scale, const Scalar &zero) {
                             return (element.to(wide) - zero.to(wide)).to(scale.type()) * scale;
                           });
}

Parameters linearParameters(Node &node) {
  Parameters p = parametersAt(node, 1, node.integer("axis", 1));
  p.blockSize = node.integer("block_size", 0);
  return p;
}

/// The type that an attribute names, or else that of the scale. A scale that is only an exponent
/// stands for an f32.
DType realType(Node &node, StringRef attribute) {
  int64_t code = node.integer(attribute, 0);
  DType type = code != 0 ? dtypeFromOnnx(code) : node.storedType(1);
  require(isFloat(arithmeticType(type)), "{0} must be a float type, not {1}", attribute, type);
  return type == DType::F8E8M0 ? DType::F32 : type;
}

Tensor importQuantizeLinear(Node &node) {
  Parameters p = linearParameters(node);
  p.rounding.saturates = node.flag("saturate", true);
  DType precision = realType(node, "precision");
  p.scale = node.cast(p.scale, arithmeticType(precision));
  if (isEncoded(precision))
    p.precision = precision;
  DType type = p.zeroPoint ? node.storedType(2) : DType::U8;
  if (int64_t code = node.integer("output_dtype", 0))
    type = dtypeFromOnnx(code);
  return quantize(node, node.input(0), p, type);
}

/// A matrix of bytes whose scales are a list along one axis, or one number, as a block for each.
Tensor dequantizeWholeRuns(Builder &b, const Tensor &x, Parameters p) {
  p = normalized(b, x, p);
  bool hasOneScale = p.scale.rank() == 0;
  Tensor codes = hasOneScale ? b.reshape(x, {1, x.size()}) : x;
  int64_t axis = 1 - p.axis;
  Shape entries = codes.shape;
  entries[axis] = 1;
  Tensor zeros = p.zeroPoint.value_or(b.constant(x.type, {}, [](MutableArrayRef<char>) {}));
  Blocks blocks{codes, b.reshape(p.scale, entries),
                zeros.rank() > 0 ? b.reshape(zeros, entries) : zeros, axis,
                fixedSize(codes.shape[axis], "a constant's size")};
  return b.reshape(dequantizeBlocks(b, blocks), x.shape);
}

Tensor importDequantizeLinear(Node &node) {
  DType stored = node.storedType(0);
  require(!isFloat(stored), "cannot dequantise {0}", stored);
  const Tensor &x = node.input(0);
  Parameters p = linearParameters(node);
  DType type = realType(node, "output_dtype");
  // Folding the rounding to a narrow float would fold an `nn.dequantize` too, but leaves blocks.
  bool isNarrowMatrix = isEncoded(type) && p.blockSize == 0 && x.rank() == 2 && !x.isEmpty() &&
                        x.elements && isInteger(x.type) && bitsOf(x.type) == 8 &&
                        (!p.zeroPoint || p.zeroPoint->type == x.type);
  return node.cast(isNarrowMatrix ? dequantizeWholeRuns(node, x, p) : dequantize(node, x, p), type);
}

Tensor importDynamicQuantizeLinear(Node &node) {
  const Tensor &x = node.floatInput(0);
  auto extreme = [&](Scalar (*pick)(const Scalar &, const Scalar &)) {
    return node.accumulate(x.shape, axisRange(0, x.rank()), {x}, node.scalar(x.type, 0),
                           [&](const Scalar &so, Scalars e) { return pick(so, e[0]); });
  };
  Tensor low = extreme(minimum);
  Tensor scale = node.map({low, extreme(maximum)}, [](Scalars e) {
    return select(equal(e[0], e[1]), 1, (e[1] - e[0]) / 255);
  });
  Tensor zero = node.map({low, scale}, [&](Scalars e) {
    return roundToInteger(-e[0] / e[1], node.scalar(DType::U8, 0), DType::U8);
  });
  node.setOutput(1, scale);
  node.setOutput(2, zero);
  return quantize(node, x, {scale, zero}, DType::U8);
}

/// Input `i`, dequantised by the two inputs that follow it.
Tensor realInput(Node &node, int64_t i, int64_t axis = 1) {
  return dequantize(node, node.input(i), parametersAt(node, i + 1, axis));
}

/// `result` quantised by inputs `i` and `i + 1`. Without a zero point it has the type `fallback`.
Tensor quantizedOutput(Node &node, const Tensor &result, int64_t i, DType fallback) {
  Parameters p = parametersAt(node, i);
  return quantize(node, result, p, p.zeroPoint ? node.storedType(i + 1) : fallback);
}

/// The int32 bias at input `i`, whose scale is `factor` times the scales at inputs 1 and 4.
std::optional<Tensor> realBias(Node &node, int64_t i, float factor = 1) {
  if (!node.hasInput(i))
    return std::nullopt;
  Tensor scale = node.map({node.scalarInput(1), node.input(4)},
                          [&](Scalars e) { return e[0] * e[1] * factor; });
  Tensor bias = node.input(i);
  if (!scale.hasOneElement())
    bias = node.broadcast(bias, broadcastShapes(bias.shape, scale.shape));
  return dequantize(node, bias, {scale, std::nullopt, -1});
}

Tensor importQLinearConv(Node &node) {
  Tensor x = realInput(node, 0);
  Tensor weights = realInput(node, 3, 0);
  return quantizedOutput(node, convolution(node, x, weights, realBias(node, 8)), 6,
                         node.input(0).type);
}

Tensor importQLinearMatMul(Node &node) {
  Tensor a = realInput(node, 0, -2);
  Tensor result = matmul(node, a, realInput(node, 3, -1));
  Parameters p = parametersAt(node, 6, -2);
  return quantize(node, result, p, node.storedType(7));
}

Tensor importQGemm(Node &node) {
  Tensor a = realInput(node, 0);
  Tensor b = realInput(node, 3, node.flag("transB") ? 0 : 1);
  Tensor result = gemm(node, a, b, realBias(node, 6, node.real("alpha", 1)));
  return node.hasInput(7) ? quantizedOutput(node, result, 7, node.input(0).type) : result;
}

Tensor importQLinearConcat(Node &node) {
  SmallVector<Tensor, 2> parts{realInput(node, 2)};
  for (int64_t i = 5; i < node.numInputs(); i += 3)
    parts.push_back(realInput(node, i));
  Tensor result = node.concat(parts, normalizeAxis(node.integer("axis"), parts.front().rank()));
  return quantizedOutput(node, result, 0, node.input(2).type);
}

Importer unary(Tensor (*operate)(Node &, const Tensor &)) {
  return [=](Node &node) {
    return quantizedOutput(node, operate(node, realInput(node, 0)), 3, node.input(0).type);
  };
}

Importer binary(Scalar (*formula)(Scalars)) {
  return [=](Node &node) {
    Tensor result = node.map({realInput(node, 0), realInput(node, 3)}, formula);
    return quantizedOutput(node, result, 6, node.input(0).type);
  };
}

/// Applies a layer that wants its channels first, whatever `channels_last` says.
Tensor inLayout(Node &node, const Tensor &x, function_ref<Tensor(const Tensor &)> pool) {
  if (!node.flag("channels_last") || x.rank() < 3)
    return pool(x);
  Integers order = axisRange(0, x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return node.transpose(pool(node.transpose(x, order)), invertPermutationVector(order));
}

} // namespace

Tensor dequantizeBlocks(Builder &builder, const Blocks &blocks) {
  const auto &[codes, scales, zeroPoints, axis, size, allowsQuantizedInput] = blocks;
  Tensor zeros = builder.cast(zeroPoints, scales.type);
  if (scales.type != DType::F32 || !codes.size().constant() || !scales.size().constant() ||
      codes.isEmpty())
    return mapWithParameters(builder, codes, {scales, zeros, axis, size}, codes.type,
                             [](const Scalar &code, const Scalar &scale, const Scalar &zero) {
                               return (code.to(scale.type()) - zero) * scale;
                             });
  if (zeros.rank() == 0) {
    std::optional<SmallVector<double>> known = builder.knownReals(zeros);
    zeros = known ? builder.constant(DType::F32, scales.shape,
                                     [&](MutableArrayRef<char> bytes) {
                                       std::fill_n(reinterpret_cast<float *>(bytes.data()),
                                                   bytes.size() / sizeof(float), known->front());
                                     })
                  : builder.broadcast(zeros, scales.shape);
  }
  std::array operands{builder.valueOf(codes), builder.valueOf(scales), builder.valueOf(zeros),
                      builder.empty(DType::F32, codes.shape)};
  return {DType::F32, codes.shape,
          nn::DequantizeBlocksOp::create(builder.ir(), builder.loc(), operands[3].getType(),
                                         operands[0], operands[1], operands[2], operands[3], axis,
                                         size, isUnsigned(codes.type), allowsQuantizedInput)};
}

void addQuantizationOperators(OperatorTable &table) {
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = importQuantizeLinear;
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = importDequantizeLinear;
  table["DynamicQuantizeLinear"] = importDynamicQuantizeLinear;
  table["QLinearConv"] = importQLinearConv;
  table["QLinearMatMul"] = importQLinearMatMul;

  table["com.microsoft.QLinearConv"] = [](Node &node) {
    Tensor weights = realInput(node, 3, 0);
    Tensor result = inLayout(node, realInput(node, 0), [&](const Tensor &image) {
      return convolution(node, image, weights, realBias(node, 8));
    });
    return quantizedOutput(node, result, 6, node.input(0).type);
  };
  table["com.microsoft.QLinearWhere"] = [](Node &node) {
    Tensor result = node.map({node.input(0), realInput(node, 1), realInput(node, 4)},
                             [](Scalars e) { return select(e[0], e[1], e[2]); });
    return quantizedOutput(node, result, 7, node.input(1).type);
  };
  table["com.microsoft.QGemm"] = importQGemm;
  table["com.microsoft.QLinearConcat"] = importQLinearConcat;
  table["com.microsoft.QLinearAdd"] = binary([](Scalars e) { return e[0] + e[1]; });
  table["com.microsoft.QLinearMul"] = binary([](Scalars e) { return e[0] * e[1]; });
  table["com.microsoft.QLinearSigmoid"] =
      unary([](Node &node, const Tensor &x) { return node.map(x, sigmoid); });
  table["com.microsoft.QLinearLeakyRelu"] = unary([](Node &node, const Tensor &x) {
    return node.map(
        x, [&](const Scalar &e) { return select(e < 0, e * node.real("alpha", 0.01F), e); });
  });
  table["com.microsoft.QLinearSoftmax"] = unary([](Node &node, const Tensor &x) {
    int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
    return softmax(node, x, axisRange(axis, node.integer("opset") < 13 ? x.rank() : axis + 1));
  });
  table["com.microsoft.QLinearAveragePool"] = unary([](Node &node, const Tensor &x) {
    return inLayout(node, x, [&](const Tensor &image) { return averagePool(node, image); });
  });
  table["com.microsoft.QLinearGlobalAveragePool"] = unary([](Node &node, const Tensor &x) {
    return inLayout(node, x, [&](const Tensor &image) { return globalAveragePool(node, image); });
  });
}

} // namespace ferrule::importer
