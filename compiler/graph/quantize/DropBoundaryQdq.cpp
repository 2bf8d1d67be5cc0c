#include "analysis/Signature.h"
#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/QuantizationParameters.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_DROPBOUNDARYQDQPASS
#include "graph/quantize/Passes.h.inc"

namespace {

using Parameters = QuantizationParameters;

bool isFloat(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

void describeAs(TensorInfo &tensor, const Parameters &parameters) {
  tensor.dtype = (parameters.isUnsigned ? "u" : "i") + std::to_string(parameters.type.getWidth());
  tensor.quantization = Quantization{parameters.scales.front(), parameters.zeroPoints.front()};
}

/// Returns why the input must stay float, or nothing.
StringRef makeInputInteger(BlockArgument argument, TensorInfo &input) {
  if (!llvm::all_of(argument.getUsers(), llvm::IsaPred<nn::QuantizeOp>))
    return "the model reads it without quantising it";
  auto readers = llvm::map_to_vector(argument.getUsers(), llvm::CastTo<nn::QuantizeOp>);
  Parameters parameters = Parameters::of(readers.front());
  if (parameters.axis ||
      llvm::any_of(readers, [&](nn::QuantizeOp op) { return Parameters::of(op) != parameters; }))
    return "the model quantises it with more than one scale or zero point";
  argument.setType(readers.front().getType());
  for (nn::QuantizeOp reader : readers)
    bypassLayer(reader, argument, reader.getLoc());
  describeAs(input, parameters);
  return {};
}

StringRef makeOutputInteger(OpOperand &returned, TensorInfo &output) {
  auto dequantize = returned.get().getDefiningOp<nn::DequantizeOp>();
  if (!dequantize)
    return "the model does not quantise it";
  Parameters parameters = Parameters::of(dequantize);
  if (parameters.axis)
    return "it has a scale per channel";
  returned.set(dequantize.getInput());
  if (Operation *producer = dequantize.getInput().getDefiningOp())
    addSources(producer, dequantize.getLoc());
  describeAs(output, parameters);
  return {};
}

struct DropBoundaryQdq : impl::DropBoundaryQdqPassBase<DropBoundaryQdq> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    FailureOr<Signature> signature = entry ? Signature::read(entry) : FailureOr<Signature>();
    if (failed(signature))
      return signalPassFailure();
    auto report = [&](StringRef role, const TensorInfo &tensor, StringRef obstacle) {
      if (obstacle.empty())
        return;
      emitError(getOperation().getLoc())
          << role << " '" << tensor.name << "' cannot be integer: " << obstacle;
      signalPassFailure();
    };
    for (auto [argument, input] :
         llvm::zip(entry.getArguments().drop_front(signature->dims.size()), signature->inputs))
      if (isFloat(argument) && !argument.use_empty() && input.state.empty())
        report("input", input, makeInputInteger(argument, input));
    Operation *terminator = entry.front().getTerminator();
    for (auto [returned, output] : llvm::zip(terminator->getOpOperands(), signature->outputs))
      if (isFloat(returned.get()) && output.state.empty())
        report("output", output, makeOutputInteger(returned, output));
    entry.setType(FunctionType::get(&getContext(), entry.front().getArgumentTypes(),
                                    terminator->getOperandTypes()));
    signature->write(entry);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace ferrule
