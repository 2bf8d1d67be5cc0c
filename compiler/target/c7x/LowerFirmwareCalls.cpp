#include "ir/LibraryCall.h"
#include "loop/support/LoopBuilder.h"
#include "target/c7x/Passes.h"
#include "target/c7x/Wrappers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERFIRMWARECALLSPASS
#include "target/c7x/Passes.h.inc"

namespace {

/// Only now is it known how many channels a call has, since a layer may have been split.
void noteChannelCount(nn::ConvOp conv, const Wrapper &wrapper, LibraryCall call) {
  int64_t channels = conv.getWeights().getType().getDimSize(0) / conv.getGroups();
  bool isDense = wrapper.form != Wrapper::Form::Depthwise && wrapper.form != Wrapper::Form::Matmul;
  if (!isDense || channels % kDocumentedChannels == 0)
    return;
  call.unconfirmed.push_back("a call may have " + std::to_string(channels) +
                             " output channels; TI's documents ask for a multiple of 64");
  call.attachTo(conv);
}

/// Collects the arguments of the call that stands for one operation.
class FirmwareCall {
public:
  FirmwareCall(Operation *op, const Wrapper &wrapper)
      : op(op), b(op->getLoc(), op), wrapper(&wrapper) {}

  LogicalResult lower(nn::PoolOp pool) {
    if (wrapper->form != Wrapper::Form::Pool || !pool.getWindow())
      return mismatch();
    arguments = {pool.getInput(), pool.getOutput()};
    addNumbers(pool.getInput().getType().getShape());
    addNumbers(pool.getOutput().getType().getShape().take_back(2));
    addNumbers(*pool.getWindow());
    addNumbers(pool.getStrides());
    addNumbers(pool.getPads().take_front(2));
    create();
    return success();
  }

  LogicalResult lower(nn::MatmulOp product) {
    if (wrapper->form != Wrapper::Form::Product || product->getNumOperands() != 3)
      return mismatch();
    arguments = product->getOperands();
    addNumbers(product.getInput().getType().getShape().take_back(2));
    addNumbers({product.getOutput().getType().getShape().back(), kProductShift});
    create().setUntypedPointers(true);
    return success();
  }

  LogicalResult lower(nn::ConvOp conv) {
    // The extras are the scale and the shift.
    if (wrapper->form == Wrapper::Form::Pool || wrapper->form == Wrapper::Form::Product ||
        !conv.getBias() || conv.getExtras().size() != 2)
      return mismatch();
    arguments = conv->getOperands();
    Value firstChannel = conv.getBias().getDefiningOp<loop::ViewOp>().getOffset();
    const Wrapper *sliced = Wrapper::of(Wrapper::Form::SlicedConv, wrapper->bits);
    if (wrapper->form == Wrapper::Form::Conv && sliced && !isZeroInteger(firstChannel)) {
      wrapper = sliced;
      passWholeArrays(conv, firstChannel);
    }
    if (wrapper->form == Wrapper::Form::Matmul)
      addMatrixSizes(conv);
    else
      addGeometry(conv);
    if (wrapper->form == Wrapper::Form::SlicedConv)
      arguments.push_back(firstChannel);
    else if (conv.getGroups() > 1)
      addNumbers(conv.getGroups());
    create().setUntypedPointers(true);
    return success();
  }

private:
  LogicalResult mismatch() {
    return op->emitOpError() << "is not what '" << wrapper->name << "' computes";
  }

  void addNumbers(ArrayRef<int64_t> numbers) {
    for (int64_t number : numbers)
      arguments.push_back(arith::ConstantIndexOp::create(b, number));
  }

  /// The sliced wrapper moves the bias, scale, shift and output to the tile's first channel itself.
  void passWholeArrays(nn::ConvOp conv, Value firstChannel) {
    for (Value &perChannel : MutableArrayRef(arguments).drop_front(2).drop_back())
      perChannel = perChannel.getDefiningOp<loop::ViewOp>().getRoot();
    ShapedType output = conv.getOutput().getType();
    arguments.back() = loop::RewindOp::create(
        b, MemRefType::get({ShapedType::kDynamic}, output.getElementType()), conv.getOutput(),
        firstChannel, llvm::product_of(output.getShape().take_back(2)));
  }

  /// A matmul is a 1x1 convolution of channels-last pixels.
  void addMatrixSizes(nn::ConvOp conv) {
    ArrayRef<int64_t> input = conv.getInput().getType().getShape();
    ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
    addNumbers({input[1] * input[2], weights[1], weights[0]});
  }

  void addGeometry(nn::ConvOp conv) {
    ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
    ArrayRef<int64_t> pads = conv.getPads();
    addNumbers(conv.getInput().getType().getShape().drop_front());
    if (wrapper->form != Wrapper::Form::Depthwise)
      addNumbers(weights[0]);
    addNumbers(weights.take_back(2));
    addNumbers(conv.getStrides());
    addNumbers({pads[0], pads[2], pads[1], pads[3]});
  }

  loop::LibraryCallOp create() {
    auto call = loop::LibraryCallOp::create(b, wrapper->name, arguments);
    Block &meaning = call.getRegion().emplaceBlock();
    op->moveBefore(&meaning, meaning.end());
    return call;
  }

  Operation *op;
  ImplicitLocOpBuilder b;
  const Wrapper *wrapper;
  SmallVector<Value> arguments;
};

bool isStaticView(Value buffer) {
  auto view = buffer.getDefiningOp<loop::ViewOp>();
  return view && view.getType().hasStaticShape();
}

LogicalResult lowerToCall(Operation *op, LibraryCall call) {
  const Wrapper *wrapper = Wrapper::named(call.function);
  if (!wrapper)
    return op->emitError() << "the firmware does not export '" << call.function << "'";
  if (!llvm::all_of(op->getOperands(), isStaticView))
    return op->emitOpError(
        "needs views of static sizes; run align-library-operands and flatten-tensor first");
  if (auto pool = dyn_cast<nn::PoolOp>(op))
    return FirmwareCall(op, *wrapper).lower(pool);
  if (auto product = dyn_cast<nn::MatmulOp>(op))
    return FirmwareCall(op, *wrapper).lower(product);
  auto conv = cast<nn::ConvOp>(op);
  noteChannelCount(conv, *wrapper, std::move(call));
  return FirmwareCall(op, *wrapper).lower(conv);
}

struct LowerFirmwareCalls : impl::LowerFirmwareCallsPassBase<LowerFirmwareCalls> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      std::optional<LibraryCall> call = LibraryCall::of(op);
      if (call && !isa<loop::LibraryCallOp>(op->getParentOp()) && failed(lowerToCall(op, *call)))
        signalPassFailure();
    });
  }
};

} // namespace
} // namespace ferrule
