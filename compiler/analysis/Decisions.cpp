#include "analysis/Decisions.h"

namespace ferrule {
namespace {

thread_local DecisionListener *listener = nullptr;

} // namespace

void noteDecision(mlir::Location loc, const llvm::Twine &text) {
  if (listener)
    listener->decisions.push_back({loc, text.str()});
}

DecisionListener::DecisionListener() : outer(std::exchange(listener, this)) {}
DecisionListener::~DecisionListener() { listener = outer; }

} // namespace ferrule
