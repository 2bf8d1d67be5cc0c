// The numbers by which TVM FFI and DLPack name types, and access to their structures.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringSwitch.h"

namespace ferrule {

enum class PackedType : int32_t { None = 0, Int = 1, Bool = 2, Float = 3, TensorPointer = 7 };

/// DLPack's type code times 256, plus the width. `dtype` is spelt as in a signature. DLPack packs
/// the types below eight bits, which we do not, so they have none.
inline std::optional<int32_t> dlpackType(llvm::StringRef dtype) {
  auto family = [&](llvm::StringRef prefix) {
    llvm::StringRef width = dtype;
    int32_t bits = 0;
    return width.consume_front(prefix) && !width.getAsInteger(10, bits) && bits % 8 == 0 ? bits : 0;
  };
  for (auto [code, prefix] : {std::pair(0, "i"), {1, "u"}, {2, "f"}, {4, "bf"}})
    if (int32_t bits = family(prefix))
      return code * 256 + bits;
  return llvm::StringSwitch<std::optional<int32_t>>(dtype)
      .Cases({"bool", "i1"}, 0x608)
      .Case("f8E4M3FN", 0xa08)
      .Case("f8E4M3FNUZ", 0xb08)
      .Case("f8E5M2", 0xc08)
      .Case("f8E5M2FNUZ", 0xd08)
      .Case("f8E8M0FNU", 0xe08)
      .Default(std::nullopt);
}

inline mlir::Value getField(mlir::ImplicitLocOpBuilder &b, mlir::Type type, loop::AbiField field,
                            mlir::Value handle, uint64_t index = 0) {
  return loop::AbiGetOp::create(b, type, field, handle, index);
}

} // namespace ferrule
