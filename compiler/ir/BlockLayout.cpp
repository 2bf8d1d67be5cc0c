#include "ir/BlockLayout.h"

#include "ir/Constants.h"

#include "ferrule_block_layout.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

using namespace mlir;

namespace ferrule {

const int64_t BlockLayout::kPanel = FR_PANEL_COLUMNS;
const int64_t BlockLayout::kLongest = FR_LONGEST_BLOCK;

LogicalResult nn::BlockFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                          int64_t bits, int64_t size, Type scale, Type zero) {
  if ((bits != 4 && bits != 8) || size < 1 || size > BlockLayout::kLongest)
    return emitError() << "a block has 1 to " << BlockLayout::kLongest << " codes of 4 or 8 bits";
  if (!isa<Float16Type, BFloat16Type, Float32Type>(scale) ||
      (zero && !zero.isF32() && !zero.isSignlessInteger(8)))
    return emitError() << "a scale is f16, bf16 or f32, and a zero point is i8 or f32";
  return success();
}

BlockLayout::BlockLayout(nn::BlockFormatAttr format)
    : format(format),
      depth(llvm::divideCeilSigned(format.getSize(), FR_BLOCK_MULTIPLE) * FR_BLOCK_MULTIPLE),
      zerosAt(kPanel * elementBytes(format.getScale())),
      codesAt(zerosAt + (format.getZero() ? kPanel * elementBytes(format.getZero()) : 0)),
      bytes(codesAt + kPanel * depth * format.getBits() / 8) {}

SmallVector<int64_t> BlockLayout::shapeFor(int64_t rows, int64_t columns) const {
  // From this many on, the panels that fill all the streams add at most 3%.
  constexpr int64_t kLeastPanelsToPad = 96;
  int64_t panels = llvm::divideCeilSigned(columns, kPanel);
  if (panels >= kLeastPanelsToPad)
    panels = llvm::divideCeilSigned(panels, FR_MOST_STREAMS) * FR_MOST_STREAMS;
  return {panels, llvm::divideCeilSigned(rows, format.getSize()), bytes};
}

int64_t BlockLayout::streamsOf(int64_t panels) { return std::gcd(panels, FR_MOST_STREAMS); }

void BlockLayout::writeCodes(char *record, int64_t lane, const uint8_t *codes) const {
  bool isHalved = format.getBits() == 4;
  char *step = record + codesAt + lane * FR_STEP_BYTES;
  for (int64_t k = 0; k < depth; k += FR_STEP_BYTES << isHalved, step += kPanel * FR_STEP_BYTES)
    for (int64_t j = 0; j < FR_STEP_BYTES; ++j)
      step[j] =
          static_cast<char>(codes[k + j] | (isHalved ? codes[k + FR_STEP_BYTES + j] << 4 : 0));
}

Value BlockLayout::decode(ImplicitLocOpBuilder &b, Value column, Value block, Value k,
                          int64_t dealt, function_ref<Value(ValueRange)> byteAt) const {
  auto index = [&](int64_t value) -> Value { return arith::ConstantIndexOp::create(b, value); };
  auto word = [&](int64_t value) -> Value { return arith::ConstantIntOp::create(b, value, 32); };
  auto over = [&](Value x, int64_t n) -> Value { return arith::DivSIOp::create(b, x, index(n)); };
  auto modulo = [&](Value x, int64_t n) -> Value { return arith::RemSIOp::create(b, x, index(n)); };
  auto plus = [&](Value start, Value count, int64_t stride) -> Value {
    return arith::AddIOp::create(b, start, arith::MulIOp::create(b, count, index(stride)));
  };
  Value panel = over(column, kPanel);
  if (int64_t streams = streamsOf(dealt); streams > 1)
    panel = plus(over(panel, streams), modulo(panel, streams), dealt / streams);
  Value lane = modulo(column, kPanel);
  auto unsignedAt = [&](Value at) -> Value {
    return arith::ExtUIOp::create(b, b.getI32Type(), byteAt({panel, block, at}));
  };
  auto parameter = [&](int64_t start, Type type) -> Value {
    int64_t size = elementBytes(type);
    Value bits = unsignedAt(plus(index(start), lane, size));
    for (int64_t i = 1; i < size; ++i) {
      Value byte = unsignedAt(plus(index(start + i), lane, size));
      bits = arith::OrIOp::create(b, bits, arith::ShLIOp::create(b, byte, word(8 * i)));
    }
    return type.isInteger() ? arith::SIToFPOp::create(b, b.getF32Type(), bits)
                            : floatFromBits(b, bits, type);
  };

  int64_t bits = format.getBits();
  Value first = plus(index(codesAt), over(k, FR_STEP_BYTES * 8 / bits), kPanel * FR_STEP_BYTES);
  Value code = unsignedAt(
      arith::AddIOp::create(b, plus(first, lane, FR_STEP_BYTES), modulo(k, FR_STEP_BYTES)));
  if (bits == 4) {
    Value half = arith::IndexCastOp::create(b, b.getI32Type(), modulo(over(k, FR_STEP_BYTES), 2));
    code = arith::ShRSIOp::create(b, code, arith::MulIOp::create(b, half, word(4)));
    code = arith::AndIOp::create(b, code, word(0xf));
  }
  Value zero = format.getZero()
                   ? parameter(zerosAt, format.getZero())
                   : arith::ConstantOp::create(b, b.getF32FloatAttr(bits == 4 ? 8 : 128));
  Value steps = arith::SubFOp::create(b, arith::SIToFPOp::create(b, b.getF32Type(), code), zero);
  return arith::MulFOp::create(b, steps, parameter(0, format.getScale()));
}

Value floatFromBits(ImplicitLocOpBuilder &b, Value bits, Type type) {
  Type integer = b.getIntegerType(type.getIntOrFloatBitWidth());
  if (bits.getType() != integer)
    bits = arith::TruncIOp::create(b, integer, bits);
  Value real = arith::BitcastOp::create(b, type, bits);
  return type.isF32() ? real : arith::ExtFOp::create(b, b.getF32Type(), real);
}

} // namespace ferrule
