#include "ir/Registry.h"

#include "ir/Loop.h"
#include "ir/NN.h"
#include "ir/Sequential.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/BufferViewFlowOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/Transforms/FuncBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Linalg/Transforms/SubsetInsertionOpInterfaceImpl.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/ValueBoundsOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/SubsetInsertionOpInterfaceImpl.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace ferrule {
namespace {

/// The same operation on buffers. It overwrites its whole output and never reads it.
template <typename Op>
struct OnBuffers : bufferization::DstBufferizableOpInterfaceExternalModel<OnBuffers<Op>, Op> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const bufferization::AnalysisState &) const {
    return !cast<DestinationStyleOpInterface>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const bufferization::BufferizationOptions &options,
                          bufferization::BufferizationState &state) const {
    SmallVector<Value> buffers;
    for (Value operand : op->getOperands()) {
      std::optional<Value> buffer = bufferization::getBuffer(rewriter, operand, options, state);
      if (!buffer)
        return failure();
      buffers.push_back(*buffer);
    }
    auto onBuffers = cast<Op>(cloneWithoutRegions(rewriter, op, TypeRange(), buffers));
    onBuffers.getEpilogue().takeBody(cast<Op>(op).getEpilogue());
    bufferization::replaceOpWithBufferizedValues(rewriter, op, onBuffers.getOutput());
    return success();
  }
};

/// It reads its outputs as well as writing them.
struct SequentialOnBuffers
    : bufferization::DstBufferizableOpInterfaceExternalModel<SequentialOnBuffers,
                                                             nn::SequentialOp> {
  static LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                                 const bufferization::BufferizationOptions &options,
                                 bufferization::BufferizationState &state) {
    SmallVector<Value> buffers;
    for (Value operand : op->getOperands()) {
      std::optional<Value> buffer = bufferization::getBuffer(rewriter, operand, options, state);
      if (!buffer)
        return failure();
      buffers.push_back(*buffer);
    }
    auto onBuffers =
        cast<nn::SequentialOp>(cloneWithoutRegions(rewriter, op, TypeRange(), buffers));
    onBuffers.getRegion().takeBody(op->getRegion(0));
    bufferization::replaceOpWithBufferizedValues(rewriter, op, onBuffers.getOutputs());
    return success();
  }
};

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect, bufferization::BufferizationDialect,
                  func::FuncDialect, linalg::LinalgDialect, loop::LoopDialect, mark::FerruleDialect,
                  math::MathDialect, memref::MemRefDialect, nn::NNDialect, scf::SCFDialect,
                  tensor::TensorDialect, vector::VectorDialect>();
  affine::registerValueBoundsOpInterfaceExternalModels(registry);
  arith::registerBufferizableOpInterfaceExternalModels(registry);
  arith::registerBufferViewFlowOpInterfaceExternalModels(registry);
  arith::registerValueBoundsOpInterfaceExternalModels(registry);
  bufferization::func_ext::registerBufferizableOpInterfaceExternalModels(registry);
  linalg::registerBufferizableOpInterfaceExternalModels(registry);
  linalg::registerSubsetOpInterfaceExternalModels(registry);
  scf::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  tensor::registerSubsetOpInterfaceExternalModels(registry);
  tensor::registerValueBoundsOpInterfaceExternalModels(registry);
  registry.addExtension(+[](MLIRContext *context, nn::NNDialect *) {
    nn::ConvOp::attachInterface<OnBuffers<nn::ConvOp>>(*context);
    nn::MatmulOp::attachInterface<OnBuffers<nn::MatmulOp>>(*context);
    nn::BlockMatmulOp::attachInterface<OnBuffers<nn::BlockMatmulOp>>(*context);
    nn::PoolOp::attachInterface<OnBuffers<nn::PoolOp>>(*context);
    nn::SequentialOp::attachInterface<SequentialOnBuffers>(*context);
  });
}

} // namespace ferrule
