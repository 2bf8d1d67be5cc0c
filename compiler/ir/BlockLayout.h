// Where each part of a matrix in blocks lies. kernels/ferrule_block_layout.h describes the order.
#pragma once

#include "ir/NN.h"

namespace ferrule {

struct BlockLayout {
  explicit BlockLayout(nn::BlockFormatAttr format);

  /// Columns in a panel, and the most weights in a block.
  static const int64_t kPanel, kLongest;

  nn::BlockFormatAttr format;
  /// Codes in a block, with its padding.
  int64_t depth;
  /// Where a record's zero points and its codes start, and where it ends.
  int64_t zerosAt, codesAt, bytes;

  /// `[panels, blocks, bytes]` for a matrix.
  [[nodiscard]] llvm::SmallVector<int64_t> shapeFor(int64_t rows, int64_t columns) const;
  /// How many streams that many panels are dealt into.
  static int64_t streamsOf(int64_t panels);
  /// Writes the `depth` codes of column `lane` of a panel into a record that starts as zeros.
  void writeCodes(char *record, int64_t lane, const uint8_t *codes) const;

  /// Builds weight `k` of `block` of `column`, as f32. `byteAt` loads by panel, block and byte,
  /// from `dealt` panels that lie in streams. With 1 for that, any number of panels lie in their
  /// order.
  mlir::Value decode(mlir::ImplicitLocOpBuilder &b, mlir::Value column, mlir::Value block,
                     mlir::Value k, int64_t dealt,
                     llvm::function_ref<mlir::Value(mlir::ValueRange)> byteAt) const;
};

/// The float of `type` whose bits the integer holds, as f32.
mlir::Value floatFromBits(mlir::ImplicitLocOpBuilder &b, mlir::Value bits, mlir::Type type);

} // namespace ferrule
