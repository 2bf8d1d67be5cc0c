// Einsum, as one nest of loops with a loop for each label.
#include "import/build/Limits.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// A letter's label is its character code. The dimensions of an ellipsis have the labels
/// `..., -2, -1`, which lines them up from the right and sorts them first.
Integers labelsOf(StringRef term, int64_t rank) {
  auto [head, tail] = term.split("...");
  for (char letter : llvm::concat<const char>(head, tail))
    require(llvm::isAlpha(letter), "'{0}' is not a valid term of an equation", term);
  int64_t unnamed = rank - std::ssize(head) - std::ssize(tail);
  require(unnamed == 0 || (unnamed > 0 && term.contains("...")), "term '{0}' does not fit rank {1}",
          term, rank);
  Integers labels(head.begin(), head.end());
  labels.append(axisRange(-unnamed, 0));
  labels.append(tail.begin(), tail.end());
  return labels;
}

struct Label {
  Dim size = 1;
  int64_t uses = 0;
};

/// Without `->`, the output has the ellipsis and then the letters that occur once, in order.
Integers outputLabels(StringRef equation, const std::map<int64_t, Label> &labels) {
  Integers output;
  if (!equation.contains("->")) {
    for (const auto &[name, label] : labels)
      if (name < 0 || label.uses == 1)
        output.push_back(name);
    return output;
  }
  StringRef term = equation.split("->").second;
  int64_t rank = llvm::count_if(term, llvm::isAlpha);
  if (term.contains("..."))
    rank += llvm::count_if(labels, [](const auto &entry) { return entry.first < 0; });
  require(rank <= kMaxRank, "rank {0} is above the limit of {1}", rank, kMaxRank);
  output = labelsOf(term, rank);
  for (int64_t name : output)
    require(labels.contains(name) && llvm::count(output, name) == 1,
            "output '{0}' repeats a letter, or has one that no input has", term);
  return output;
}

Tensor importEinsum(Node &node) {
  std::string equation = node.text("equation").str();
  llvm::erase(equation, ' ');
  SmallVector<StringRef> terms(llvm::split(StringRef(equation).split("->").first, ','));
  if (terms.empty())
    terms.push_back("");
  SmallVector<Tensor, 2> inputs = node.allInputs();
  require(terms.size() == inputs.size(), "the equation has {0} terms for {1} inputs", terms.size(),
          inputs.size());

  std::map<int64_t, Label> labels;
  SmallVector<Operand, 2> operands;
  for (auto [term, input] : llvm::zip(terms, inputs)) {
    operands.push_back({input, labelsOf(term, input.rank())});
    for (auto [name, size] : llvm::zip(*operands.back().loops, input.shape))
      labels[name] = {broadcastShapes({labels[name].size}, {size}).front(), labels[name].uses + 1};
  }
  Integers order = outputLabels(equation, labels);
  int64_t rank = std::ssize(order);
  for (int64_t name : llvm::make_first_range(labels))
    if (!llvm::is_contained(order, name))
      order.push_back(name);
  for (Operand &operand : operands)
    for (int64_t &loop : *operand.loops)
      loop = llvm::find(order, loop) - order.begin();

  Shape loops = llvm::map_to_vector<4>(order, [&](int64_t name) { return labels[name].size; });
  return node.accumulate(loops, axisRange(rank, std::ssize(order)), operands,
                         node.scalar(inputs.front().type, 0), [](const Scalar &sum, Scalars e) {
                           Scalar term = e.front();
                           for (const Scalar &factor : e.drop_front())
                             term = term * factor;
                           return sum + term;
                         });
}

} // namespace

void addEinsumOperator(OperatorTable &table) { table["Einsum"] = importEinsum; }

} // namespace ferrule::importer
