// Lets a pass say what it chose and why. `FERRULE_LOG` prints it, and `ferrule why` quotes it.
#pragma once

#include "mlir/IR/Location.h"
#include "llvm/ADT/Twine.h"

namespace ferrule {

/// `text` is about the sources in `loc`, and reads as in `uses 6x4 tiles`. The output folder keeps
/// it, so it must be the same on every run. Without a listener this does nothing.
void noteDecision(mlir::Location loc, const llvm::Twine &text);

/// Collects the decisions made on this thread for as long as it lives.
class DecisionListener {
public:
  struct Decision {
    mlir::Location loc;
    std::string text;
  };

  DecisionListener();
  ~DecisionListener();
  DecisionListener(const DecisionListener &) = delete;
  DecisionListener &operator=(const DecisionListener &) = delete;

  std::vector<Decision> decisions;

private:
  DecisionListener *outer;
};

} // namespace ferrule
