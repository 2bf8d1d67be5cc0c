// A layer that filters its own last few responses.
#include "import/tflite/operators/Layers.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

/// Each filter remembers its last few responses to the input, and a unit weighs those of `rank`
/// filters over time.
Tensor importSvdf(Node &node) {
  constexpr int64_t kMemory = 4;
  const file::Svdf &options = node.options(&file::Operator::options_as_Svdf);
  ModelTensor x = node.input(0, 2);
  ModelTensor features = permuted(node, node.input(1, 2), {1, 0});
  ModelTensor overTime = node.input(2, 2);
  ModelTensor memory = node.input(kMemory);
  require(options.rank() >= 1, "its rank is {0}", options.rank());
  Dim batch = x.shape[0];
  Dim filters = overTime.shape[0];
  Dim length = overTime.shape[1];
  Dim units = filters.floorDiv(options.rank());
  bool isExact = x.isQuantized();

  Tensor newest = multiplyMatrices(node, x, features, std::nullopt);
  if (isExact)
    newest = node.map(newest, [&](X sum) {
      nn::Saturation range = rangeOf(memory);
      Scalar scaled = rescale(sum, double{x.scale()} * features.scale() / memory.scale(),
                              {0, range.min, range.max});
      return (scaled + range.zeroPoint).to(memory.type);
    });
  Tensor older = node.sliceAxis(node.reshape(memory, {batch, filters, length}), 2, 1, length - 1);
  Tensor next = node.concat({older, node.reshape(newest, {batch, filters, 1})}, 2);
  node.update(kMemory, next);

  Dim terms = length * options.rank();
  Tensor history = node.reshape(next, {batch, units, terms});
  Tensor sums =
      node.accumulate(history.shape, 2, {history, node.reshape(overTime, {units, terms})},
                      node.scalar(isExact ? DType::I32 : DType::F32, 0), [&](X sum, Scalars e) {
                        Scalar past = isExact ? centred(e[0], memory) : e[0];
                        return sum + past * e[1].to(sum.type());
                      });
  if (node.hasInput(3))
    sums = node.map({sums, node.input(3, 1)}, [](Scalars e) { return e[0] + e[1]; });
  if (!isExact)
    return activate(node, sums, options.activation());
  // Micro leaves the activation to the output's range.
  ModelTensor y = node.output();
  return requantize(node, sums, double{memory.scale()} * overTime.scale() / y.scale(), rangeOf(y),
                    y.type);
}

} // namespace

void addSvdf(OperatorTable &table) { table[file::Code::SVDF] = {importSvdf, importSvdf}; }

} // namespace ferrule::importer::tflite
