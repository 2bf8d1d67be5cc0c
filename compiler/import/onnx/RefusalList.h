// The nodes that were refused, as the user reads of them.
#pragma once

#include "import/build/Refusal.h"

#include "mlir/IR/Location.h"

#include <map>

namespace ferrule::importer {

class RefusalList {
public:
  void add(mlir::Location loc, const Refusal &refusal);
  [[nodiscard]] bool empty() const { return !hasAny; }

  /// Emits one error for all nodes of one operator that share a reason, and then one at `model`
  /// that says what to do. `needs` is what the nodes before them asked of the dimensions.
  void report(mlir::Location model, llvm::ArrayRef<std::string> needs,
              llvm::StringRef roomOrigin) const;

private:
  struct Group {
    mlir::Location first;
    std::string op;
    Refusal refusal;
    int64_t count = 0;
  };

  std::vector<Group> groups;
  /// By operator and reason.
  std::map<std::pair<std::string, std::string>, size_t> numbers;
  bool hasAny = false;
};

} // namespace ferrule::importer
