// Builds some iterations of a loop's body as vector operations, for `vectorize-loop`.
#pragma once

#include "loop/support/LoopBuilder.h"
#include "target/Target.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

namespace ferrule {

constexpr unsigned kLaneBits = 32;

class BodyVectorizer {
public:
  /// For `count` iterations from `first`, which is at least one.
  BodyVectorizer(LoopBuilder &b, mlir::scf::ForOp loop, const VectorUnit &unit, unsigned laneBits,
                 Index first, Index count);

  /// Builds every operation but `skipped`. False if a store has no vector form.
  bool run(mlir::Operation *skipped);
  /// A value of the loop in each of these iterations, or null if it has no vector form.
  mlir::Value vectorOf(mlir::Value scalar) { return lanesOf(scalar).vector; }
  /// Set in the lanes that stand for an iteration.
  mlir::Value usedLanes();

private:
  /// A scalar of the loop as a vector. An integer narrower than a lane has unspecified high bits,
  /// unless a flag says that they extend it. A wider one has only its low bits.
  struct Lanes {
    mlir::Value vector;
    bool isZeroExtended = false, isSignExtended = false;
  };
  struct Access {
    Index offset;
    int64_t stride;
  };

  [[nodiscard]] bool isNarrowed() const { return laneBits < kLaneBits; }
  [[nodiscard]] bool suitsLanes(mlir::Type type) const;
  bool isUniform(mlir::Value value);
  mlir::VectorType typeFor(mlir::Type scalar);
  mlir::Value splat(int64_t value);
  Lanes broadcast(mlir::Value scalar);
  Lanes lanesOf(mlir::Value scalar);
  mlir::Value lanesOf(Index index);
  mlir::Value extended(mlir::Value scalar, bool isUnsigned);

  Index raise(mlir::Value index);
  llvm::SmallVector<mlir::Value> varyingIn(Index index);
  std::optional<Access> analyze(Index index);
  bool hasRoomForVector(mlir::Value buffer, const Access &access);
  Lanes vectorizeLoad(mlir::memref::LoadOp load);
  Lanes gather(mlir::memref::LoadOp load, Index index);
  bool vectorizeStore(mlir::memref::StoreOp store);

  mlir::Value widen(mlir::Operation *op, std::optional<bool> isUnsigned = std::nullopt);
  template <typename Signed> Lanes asSigned(mlir::Operation *op);
  Lanes vectorizeCast(mlir::Operation *op, bool isUnsigned);
  Lanes vectorizeArithmetic(mlir::Operation *op);

  LoopBuilder &b;
  mlir::scf::ForOp loop;
  const VectorUnit &unit;
  unsigned laneBits;
  int64_t width;
  Index first, count;
  /// Copies of the operations that give the same in every iteration.
  mlir::IRMapping uniform;
  llvm::DenseMap<mlir::Value, Lanes> lanes;
};

} // namespace ferrule
