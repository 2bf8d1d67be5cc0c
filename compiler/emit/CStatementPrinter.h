// Prints the body of one function.
#pragma once

#include "emit/CNames.h"
#include "emit/CWriter.h"
#include "ir/Loop.h"
#include "target/Kernels.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/MapVector.h"

namespace ferrule {

/// What the functions of a module share.
struct CModuleContext {
  Program &program;
  CWriter writer;
  const llvm::StringMap<int64_t> &globalOffsets;
  mlir::SymbolTable &symbols;
  const Target &target;
  KernelTable kernels;
  bool isReference;
  std::map<mlir::Operation *, std::string> functions;
  std::map<mlir::Operation *, size_t> layerNumbers;
  llvm::MapVector<mlir::Attribute, std::string> tables;

  /// Whether anything writes through `buffer`, here or in a function that it is passed to.
  bool isWritten(mlir::Value buffer);
  bool isRead(mlir::Value buffer);
  /// Whether `function` launches tasks or finds weights itself.
  bool needsContext(mlir::func::FuncOp function);
  /// Whether `function` reaches an assertion or a packed call, and so returns a status.
  bool canFail(mlir::func::FuncOp function);
  std::map<mlir::Operation *, bool> failing;
};

bool isPackedOperation(mlir::Operation *op);

class CStatementPrinter {
public:
  explicit CStatementPrinter(CModuleContext &context);

  /// Gives `value` a new C name, and returns it.
  std::string bind(mlir::Value value, const llvm::Twine &hint);
  void rebind(mlir::Value value, std::string expression) { texts[value] = std::move(expression); }

  mlir::LogicalResult print(mlir::Block &block);

private:
  /// Safe as an operand of any operator.
  std::string operand(mlir::Value value) { return texts.lookup(value); }
  /// Without outer parentheses.
  std::string argument(mlir::Value value);
  std::string argument(mlir::OpFoldResult value);
  std::string pointer(mlir::Value buffer, mlir::Value offset);
  void define(mlir::Value value, const std::string &expression);
  void declareResults(mlir::Operation *op);
  mlir::LogicalResult printAssigning(mlir::Block &block, mlir::ValueRange variables);

  mlir::LogicalResult print(mlir::Operation *op);
  mlir::LogicalResult printArithmetic(mlir::Operation *op);
  mlir::LogicalResult print(mlir::arith::ConstantOp op);
  mlir::LogicalResult print(mlir::affine::AffineApplyOp op);
  mlir::LogicalResult printExtreme(mlir::Operation *op, mlir::AffineMap map, llvm::StringRef name);
  mlir::LogicalResult print(mlir::scf::ForOp op);
  mlir::LogicalResult print(mlir::scf::IfOp op);
  mlir::LogicalResult print(mlir::scf::WhileOp op);
  mlir::LogicalResult print(mlir::func::CallOp op);
  mlir::LogicalResult print(mlir::memref::AllocaOp op);
  mlir::LogicalResult print(mlir::memref::GetGlobalOp op);
  mlir::LogicalResult print(mlir::memref::ViewOp op);
  mlir::LogicalResult print(mlir::memref::LoadOp op);
  mlir::LogicalResult print(mlir::memref::StoreOp op);
  mlir::LogicalResult printRun(mlir::Operation *op, llvm::StringRef function, mlir::Value to,
                               mlir::Value from);
  mlir::LogicalResult printTransposition(mlir::memref::CopyOp op);
  mlir::LogicalResult print(mlir::vector::GatherOp op);
  mlir::LogicalResult print(loop::LoadOp op);
  mlir::LogicalResult print(loop::StoreOp op);
  mlir::LogicalResult print(loop::LaunchOp op);
  mlir::LogicalResult print(nn::LookupOp op);

  // In CKernelCalls.cpp.
  mlir::LogicalResult print(loop::TileOp op);
  mlir::LogicalResult print(loop::IsBalancedOp op);

  // In CPackedCalls.cpp.
  mlir::LogicalResult print(loop::AssertOp op);
  mlir::LogicalResult printPacked(mlir::Operation *op);

  // In CPlatformCalls.cpp.
  mlir::LogicalResult printInLayer(mlir::Operation *op, llvm::StringRef macro,
                                   llvm::ArrayRef<std::string> arguments);
  mlir::LogicalResult print(loop::DmaStartOp op);
  mlir::LogicalResult print(loop::DmaWaitOp op);
  mlir::LogicalResult print(loop::StreamOpenOp op);
  mlir::LogicalResult print(loop::StreamCloseOp op);
  mlir::LogicalResult print(loop::FastMemoryOp op);
  mlir::LogicalResult print(loop::LibraryCallOp op);
  void printLayerCall(mlir::func::CallOp op, const std::string &function, size_t layer,
                      llvm::ArrayRef<std::string> arguments);

  CModuleContext &context;
  CWriter &out;
  NameScope names;
  llvm::DenseMap<mlir::Value, std::string> texts;
};

} // namespace ferrule
