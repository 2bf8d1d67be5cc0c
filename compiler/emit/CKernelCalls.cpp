// The statements that call a microkernel.
#include "emit/CExpressions.h"
#include "emit/CStatementPrinter.h"
#include "ir/Constants.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {
namespace {

/// Null if the tile does without it.
Value operandFor(KernelArgument argument, loop::TileOp tile) {
  switch (argument) {
  case KernelArgument::Input:
    return tile.getInput();
  case KernelArgument::InputScales:
    return tile.getInputScales();
  case KernelArgument::Weights:
    return tile.getWeights();
  case KernelArgument::WeightZeroPoints:
    return tile.getWeightZeroPoints();
  case KernelArgument::Bias:
    return tile.getBias();
  case KernelArgument::Output:
    return tile.getOutput();
  }
  llvm_unreachable("every argument has a case");
}

/// The fields of an `fr_tile` that are not zero.
class TileFields {
public:
  void add(StringRef name, ArrayRef<std::string> values) { fields.emplace_back(name, values); }

  void addUnlessZero(StringRef name, int64_t value) {
    if (value != 0)
      add(name, std::to_string(value));
  }

  [[nodiscard]] SmallVector<std::string> asInitialisers() const {
    return llvm::map_to_vector(fields, [](const auto &field) -> std::string {
      const auto &[name, values] = field;
      return formatv(values.size() == 1 ? ".{0} = {1}" : ".{0} = {{{1}}", name,
                     llvm::join(values, ", "));
    });
  }

  /// For C++14, which has no designated initialisers.
  [[nodiscard]] SmallVector<std::string> asAssignments(StringRef variable) const {
    SmallVector<std::string> assignments;
    for (const auto &[name, values] : fields)
      for (auto [i, value] : llvm::enumerate(values))
        assignments.push_back(formatv("{0}.{1}{2} = {3}", variable, name,
                                      values.size() == 1 ? "" : formatv("[{0}]", i).str(), value));
    return assignments;
  }

private:
  std::vector<std::pair<StringRef, SmallVector<std::string>>> fields;
};

/// Flattening has left every operand of `tile` a view.
TileFields describe(loop::TileOp tile, int64_t lanes,
                    function_ref<std::string(OpFoldResult)> text) {
  auto input = tile.getInput().getDefiningOp<loop::ViewOp>();
  auto output = tile.getOutput().getDefiningOp<loop::ViewOp>();
  TileFields fields;
  auto add = [&](StringRef name, ArrayRef<OpFoldResult> values) {
    fields.add(name, llvm::map_to_vector(values, text));
  };
  fields.addUnlessZero("rows", output.getType().getDimSize(0));
  fields.addUnlessZero("columns", output.getType().getDimSize(1));
  add("channels", output.getMixedSizes()[2]);
  fields.addUnlessZero("vectors", vectorsOf(tile, lanes));
  add("taps", ArrayRef(input.getMixedSizes()).slice(2, 2));
  if (tile.getKind() == loop::TileKind::Matmul)
    add("depth", input.getMixedSizes()[4]);
  add("input_strides", input.getMixedStrides());
  add("output_strides", ArrayRef(output.getMixedStrides()).take_front(2));
  fields.addUnlessZero("padded_output", tile.getPaddedOutput());
  fields.addUnlessZero("is_unsigned", tile.getInputUnsigned());
  fields.addUnlessZero("zero_point", tile.getInputZeroPoint());
  if (!tile.getPrefetch().empty())
    add("prefetch", getAsOpFoldResult(tile.getPrefetch()));
  if (tile.getWeights()) {
    auto weights = tile.getWeights().getDefiningOp<loop::ViewOp>();
    add("weight_strides", ArrayRef(weights.getMixedStrides()).take_front(3));
    fields.addUnlessZero("padded_weights", hasPaddedWeights(tile, lanes));
  }
  fields.addUnlessZero("weight_bound", static_cast<int64_t>(tile.getWeightBound().value_or(0)));
  fields.addUnlessZero("short_sum", static_cast<int64_t>(tile.getShortSum().value_or(0)));
  fields.addUnlessZero("is_bfloat", tile.getWeightFloat() && tile.getWeightFloat()->isBF16());
  if (nn::BlockFormatAttr format = tile.getBlockFormatAttr()) {
    fields.addUnlessZero("code_bits", format.getBits());
    fields.addUnlessZero("scale_bytes", elementBytes(format.getScale()));
    fields.addUnlessZero("zero_bytes", format.getZero() ? elementBytes(format.getZero()) : 0);
    fields.addUnlessZero("is_bfloat", format.getScale().isBF16());
  }
  if (Value scales = tile.getInputScales())
    add("input_scale_stride", scales.getDefiningOp<loop::ViewOp>().getMixedStrides().front());
  fields.addUnlessZero("has_bias", static_cast<bool>(tile.getBias()));
  return fields;
}

} // namespace

LogicalResult CStatementPrinter::print(loop::TileOp op) {
  std::optional<StringRef> microkernel = op.getMicrokernel();
  if (!microkernel)
    return op.emitOpError("has not been dispatched");
  // A later pass, or the user, may have changed the tile since it was dispatched.
  llvm::Expected<const Kernel &> kernel = context.kernels.forTile(op);
  if (!kernel)
    return op.emitOpError() << "cannot call " << *microkernel << ": "
                            << llvm::toString(kernel.takeError());

  TileFields fields = describe(op, context.target.vector.lanes,
                               [&](OpFoldResult value) { return argument(value); });
  std::string name = names.declare("tile");
  if (context.target.platform.needsCxx) {
    out.line("fr_tile " + name + " = FR_ZEROED;", op.getLoc());
    out.list("", fields.asAssignments(name), ";", op.getLoc());
  } else {
    out.list("const fr_tile " + name + " = {", fields.asInitialisers(), "};", op.getLoc());
  }
  SmallVector<std::string> arguments{name};
  for (KernelArgument role : kernel->arguments) {
    Value buffer = operandFor(role, op);
    arguments.push_back(buffer ? argument(buffer) : "NULL");
  }
  out.list(microkernel->str() + "(", arguments, ");", op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::IsBalancedOp op) {
  auto square = op.getSquare().getDefiningOp<loop::ViewOp>();
  SmallVector<OpFoldResult> strides = square.getMixedStrides();
  texts[op] = names.declare("is_balanced");
  out.list("const int " + operand(op) + " = fr_is_balanced(",
           {argument(square.getMixedSizes()[0]), argument(square.getMixedSizes()[2]),
            argument(Value(square)), argument(strides[0]), argument(strides[1]),
            argument(Value(op.getGains())), cConstant(op.getRatioAttr())},
           ");", op.getLoc());
  return success();
}

} // namespace ferrule
