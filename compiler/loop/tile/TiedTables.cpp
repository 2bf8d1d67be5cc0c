#include "loop/tile/TiedTables.h"

#include "analysis/Decisions.h"
#include "ir/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Whether the matrix `table` is the matrix `weights`, or its transpose.
bool holdsSame(Value table, Value weights, bool isTransposed) {
  auto type = cast<MemRefType>(weights.getType());
  int64_t rows = type.getDimSize(0), columns = type.getDimSize(1);
  if (table.getType() != (isTransposed ? type.clone({columns, rows}) : type))
    return false;
  ArrayRef<char> first = ConstantData::of(table)->bytes();
  ArrayRef<char> second = ConstantData::of(weights)->bytes();
  if (!isTransposed)
    return first == second;
  int64_t size = elementBytes(type.getElementType());
  for (int64_t column = 0; column < columns; ++column)
    for (int64_t row = 0; row < rows; ++row)
      if (first.slice((column * rows + row) * size, size) !=
          second.slice((row * columns + column) * size, size))
        return false;
  return true;
}

} // namespace

TiedTables::TiedTables(ModuleOp module) {
  module.walk([&](memref::LoadOp load) {
    auto table = load.getMemRef().getDefiningOp<memref::GetGlobalOp>();
    if (table && table.getType().getRank() == 2 && isa<linalg::GenericOp>(load->getParentOp()) &&
        ConstantData::of(table.getResult()))
      tables[table.getNameAttr().getAttr()].loads.push_back(load);
  });
}

void TiedTables::offer(Value weights, Value panels) {
  if (!panels || tables.empty())
    return;
  auto packed = panels.getDefiningOp<memref::GetGlobalOp>();
  // `[panels, 1, 1, rows, width, 1]`, of elements that packing has left as they are.
  if (cast<MemRefType>(weights.getType()).getRank() != 2 || !ConstantData::of(weights) ||
      packed.getType().getRank() != 6 || packed.getType().getShape().back() != 1 ||
      packed.getType().getElementType() != getElementTypeOrSelf(weights))
    return;
  for (Table &table : llvm::make_second_range(tables))
    for (bool isTransposed : {true, false})
      if (!table.panels && holdsSame(table.loads.front().getMemRef(), weights, isTransposed)) {
        table.panels = packed;
        table.isTransposed = isTransposed;
      }
}

void TiedTables::readFromPanels() {
  for (Table &table : llvm::make_second_range(tables)) {
    if (!table.panels)
      continue;
    for (memref::LoadOp load : table.loads) {
      ImplicitLocOpBuilder b(load.getLoc(), load.getMemRef().getDefiningOp());
      Value panels = memref::GetGlobalOp::create(b, table.panels.getType(), table.panels.getName());
      b.setInsertionPoint(load);
      Value row = load.getIndices()[table.isTransposed ? 1 : 0];
      Value column = load.getIndices()[table.isTransposed ? 0 : 1];
      Value zero = arith::ConstantIndexOp::create(b, 0);
      Value width = arith::ConstantIndexOp::create(b, table.panels.getType().getDimSize(4));
      Value panel = arith::DivSIOp::create(b, column, width);
      Value lane = arith::RemSIOp::create(b, column, width);
      load.getMemrefMutable().assign(panels);
      load.getIndicesMutable().assign({panel, zero, zero, row, lane, zero});
      noteDecision(load.getLoc(), "reads its table from the weights of a matmul, which are equal");
    }
  }
}

} // namespace ferrule
