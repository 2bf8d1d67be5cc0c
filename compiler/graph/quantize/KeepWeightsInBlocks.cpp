#include "analysis/Decisions.h"
#include "analysis/Generics.h"
#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/quantize/QuantizedMatrix.h"
#include "graph/support/Editing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_KEEPWEIGHTSINBLOCKSPASS
#include "graph/quantize/Passes.h.inc"

namespace {

/// Whether the model rounds the result of `matmul` to a narrow float. That loses as much as
/// rounding the weights to the type would, which a kernel that reads blocks does not do.
bool isRoundedAfterwards(nn::MatmulOp matmul) {
  Operation *user = soleUser(matmul.getResult());
  while (user && !convertsFloats(user) && (isReshape(user) || asParallel(user)))
    user = soleUser(user->getResult(0));
  return user && convertsFloats(user);
}

/// Whether `weights` are computed from blocks, by operations of one tensor.
bool comesFromBlocks(Value weights) {
  Operation *op = weights.getDefiningOp();
  while (op && !isa<nn::DequantizeBlocksOp>(op) && op->getNumOperands() > 0 &&
         (isReshape(op) || isa<linalg::LinalgOp, tensor::ExtractSliceOp>(op)))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<nn::DequantizeBlocksOp>(op) && isConstant(op->getOperand(0));
}

class BlockKeeper {
public:
  BlockKeeper(bool takesProducts, bool quantizesInputs)
      : takesProducts(takesProducts), quantizesInputs(quantizesInputs) {}

  void visit(tensor::ExtractOp read) {
    std::optional<QuantizedMatrix> matrix = QuantizedMatrix::of(read.getTensor());
    if (!matrix)
      return;
    Value row = read.getIndices()[read.getIndices().size() - 2], column = read.getIndices().back();
    // A table's blocks lie along whichever axis has them, and by choice within its entries.
    if (QuantizedMatrix other = matrix->transposed(); other.runLength() >= matrix->runLength()) {
      matrix = other;
      std::swap(row, column);
    }
    std::optional<QuantizedMatrix::Packing> packing = matrix->choosePacking();
    if (!packing || packing->bytes >= weightsIn(*matrix) * int64_t{sizeof(float)})
      return;
    tables.emplace(matrix->rows(), matrix->columns());
    Value bytes = constantFor(*matrix, *packing);

    ImplicitLocOpBuilder b(read.getLoc(), read);
    Value size = arith::ConstantIndexOp::create(b, packing->layout.format.getSize());
    Value block = arith::DivSIOp::create(b, row, size);
    Value element = packing->layout.decode(
        b, column, block, arith::RemSIOp::create(b, row, size), tensorType(bytes).getDimSize(0),
        [&](ValueRange at) -> Value { return tensor::ExtractOp::create(b, bytes, at); });
    for (Operation *conversion : matrix->conversions) {
      Block &body = conversion->getRegion(0).front();
      IRMapping copies;
      copies.map(body.getArgument(0), element);
      for (Operation &scalar : body.without_terminator())
        b.clone(scalar, copies);
      element = copies.lookup(yieldedBy(body));
    }
    addSources(read->getParentOp(), matrix->source->getLoc());
    noteDecision(read.getLoc(), "reads its table in " + describe(*packing));
    read.replaceAllUsesWith(element);
    read.erase();
  }

  void visit(nn::MatmulOp matmul) {
    StringRef obstacle = tryToKeep(matmul);
    if (!obstacle.empty())
      declineIfBlocks(matmul, obstacle);
    if (!obstacle.empty() && comesFromBlocks(matmul.getInput()))
      recordDecline(matmul, matmul.getLoc(),
                    "its weights become floats: they are its first factor");
  }

  static void declineIfBlocks(Operation *layer, StringRef reason) {
    if (comesFromBlocks(layer->getOperand(1)))
      recordDecline(layer, layer->getLoc(), "its weights become floats: " + reason);
  }

private:
  static int64_t weightsIn(const QuantizedMatrix &matrix) {
    return matrix.rows() * matrix.columns();
  }

  static std::string describe(const QuantizedMatrix::Packing &packing) {
    nn::BlockFormatAttr format = packing.layout.format;
    return llvm::formatv("blocks of {0} weights of {1} bits", format.getSize(), format.getBits());
  }

  /// Gives the reason, if `matmul` stays as it is.
  StringRef tryToKeep(nn::MatmulOp matmul) {
    if (!takesProducts)
      return "the target has no kernel for blocks";
    std::optional<QuantizedMatrix> matrix = QuantizedMatrix::of(matmul.getWeights());
    if (!matrix)
      return "they are not one matrix that is only transposed, reshaped or sliced";
    if (!matmul.getEpilogue().empty() || !matmul.getAccumulatorType().isF32() ||
        tensorType(matmul.getInput()).getShape().back() != matrix->rows())
      return "it is no plain product in f32";
    if (!matrix->conversions.empty() && !isRoundedAfterwards(matmul))
      return "the model rounds them to another float type";
    std::optional<QuantizedMatrix::Packing> packing = matrix->choosePacking();
    if (!packing)
      return "a scale or a zero point is not finite";
    auto blocks = dyn_cast<nn::DequantizeBlocksOp>(matrix->source);
    bool quantizesInput = quantizesInputs || (blocks && blocks.getAllowsQuantizedInput());
    // `keep-weights-quantized` stores a byte for each weight, if each column has one scale.
    bool staysInBytes = matmul.getWeights().getDefiningOp<nn::DequantizeOp>() &&
                        matrix->runLength() == matrix->rows() && !quantizesInput &&
                        !tables.contains({matrix->rows(), matrix->columns()});
    if (packing->bytes >= weightsIn(*matrix) * (staysInBytes ? 1 : int64_t{sizeof(float)}))
      return "blocks would be no smaller, since they are few or do not lie along the reduction";

    OpBuilder builder(matmul);
    Location loc = fuseSources({matmul.getLoc(), matrix->source->getLoc()});
    auto product =
        nn::BlockMatmulOp::create(builder, loc, matmul.getInput(), constantFor(*matrix, *packing),
                                  matmul.getBias(), matmul.getOutput(), packing->layout.format);
    product.setQuantizesInput(quantizesInput);
    noteDecision(loc, (quantizesInput ? "quantises its input to bytes, and multiplies them by "
                                      : "multiplies floats by ") +
                          describe(*packing));
    replaceLayer(matmul, product.getResult());
    return "";
  }

  /// A table and a layer with equal weights get the same bytes.
  Value constantFor(const QuantizedMatrix &matrix, const QuantizedMatrix::Packing &packing) {
    TypedAttr bytes = matrix.pack(packing);
    SmallVector<TypedAttr> &alike = packed[bytes.getType()];
    auto *equal = llvm::find_if(alike, [&](TypedAttr other) {
      return ConstantData::of(other)->bytes() == ConstantData::of(bytes)->bytes();
    });
    OpBuilder builder(matrix.source);
    return arith::ConstantOp::create(builder, matrix.source->getLoc(),
                                     equal != alike.end() ? *equal : alike.emplace_back(bytes));
  }

  DenseMap<Type, SmallVector<TypedAttr>> packed;
  bool takesProducts, quantizesInputs;
  /// The shapes of the tables so far. A layer of such a shape may have the same weights.
  std::set<std::pair<int64_t, int64_t>> tables;
};

struct KeepWeightsInBlocks : impl::KeepWeightsInBlocksPassBase<KeepWeightsInBlocks> {
  using Base::Base;

  void runOnOperation() override {
    BlockKeeper keeper(products, quantizeInputs);
    getOperation().walk([&](tensor::ExtractOp read) { keeper.visit(read); });
    editGraph(getOperation(), [&](Operation *op) {
      if (auto matmul = dyn_cast<nn::MatmulOp>(op))
        keeper.visit(matmul);
      else if (isa<nn::ConvOp>(op))
        BlockKeeper::declineIfBlocks(op, "only matmuls and gathers read blocks");
    });
  }
};

} // namespace
} // namespace ferrule
