#include "provenance/Mutation.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Operation.h"
#include "llvm/Support/GraphWriter.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace provenance {
namespace {

using Kind = Mutation::Kind;

constexpr int64_t kMostPrintedElements = 16;

StringRef nameOf(Mutation::Unit unit) {
  constexpr std::array kNames{"operation", "block", "region"};
  return kNames[static_cast<size_t>(unit)];
}

void printRefs(raw_ostream &stream, ArrayRef<OpRef> refs) {
  for (auto [i, ref] : llvm::enumerate(refs)) {
    stream << (i == 0 ? "" : i + 1 == refs.size() ? " and " : ", ") << ref.name << " #" << ref.id;
    if (ref.line != 0)
      stream << " (line " << ref.line << ")";
  }
}

/// Names are any bytes, and JSON is UTF-8.
std::string toUtf8(StringRef bytes) {
  return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
}

} // namespace

Dump Dump::of(Operation *root, OpPrintingFlags flags) {
  flags.elideLargeElementsAttrs(kMostPrintedElements).elideLargeResourceString(0);
  if (root->getParentOp())
    flags.useLocalScope();
  Dump dump;
  AsmState::LocationMap positions;
  AsmState state(root, flags, &positions);
  llvm::raw_string_ostream stream(dump.text);
  root->print(stream, state);
  if (!dump.text.ends_with('\n'))
    dump.text += '\n';
  for (auto [op, position] : positions)
    dump.lines[op] = position.first;
  for (size_t start = 0; start < dump.text.size(); start = dump.text.find('\n', start) + 1)
    dump.starts.push_back(start);
  return dump;
}

StringRef Dump::line(unsigned number) const {
  if (number == 0 || number > starts.size())
    return "";
  return StringRef(text).substr(starts[number - 1]).split('\n').first.ltrim();
}

StringRef nameOf(Kind kind) {
  constexpr std::array kNames{"created",     "erased",  "modified", "moved",
                              "transformed", "unfused", "fused"};
  return kNames[static_cast<size_t>(kind)];
}

void citeLines(MutableArrayRef<Mutation> mutations, const Dump &before, const Dump &after) {
  for (Mutation &mutation : mutations) {
    for (OpRef &ref : mutation.from)
      ref.line = before.lines.lookup(ref.address);
    for (OpRef &ref : mutation.to)
      ref.line = after.lines.lookup(ref.address);
  }
}

void Mutation::print(raw_ostream &stream) const {
  if (unit != Unit::Operation) {
    stream << detail << " of ";
    printRefs(stream, to.empty() ? from.front() : to.front());
    stream << " is " << nameOf(kind) << "\n";
    return;
  }
  printRefs(stream, from.empty() ? to : from);
  stream << (from.size() > 1 ? " are " : " is ") << nameOf(kind);
  if (kind == Kind::Transformed || kind == Kind::Unfused || kind == Kind::Fused) {
    stream << " into ";
    printRefs(stream, to);
  }
  stream << (detail.empty() ? "" : ": ") << detail << "\n";
}

void Mutation::printDiff(raw_ostream &stream, const Dump &before, const Dump &after) const {
  if (unit != Unit::Operation)
    return;
  // An implicit terminator has no line.
  auto show = [&](StringRef sign, const OpRef &ref, const Dump &dump) {
    stream << sign << (ref.line ? dump.line(ref.line) : ref.name.getStringRef()) << "\n";
  };
  for (const OpRef &ref : from)
    show("- ", ref, before);
  for (const OpRef &ref : to)
    show("+ ", ref, after);
}

void printJsonLines(raw_ostream &stream, const Step &step, ArrayRef<Mutation> mutations) {
  DenseMap<Location, std::string> texts;
  auto textOf = [&](Location loc) -> StringRef {
    auto [entry, isNew] = texts.try_emplace(loc);
    if (isNew) {
      llvm::raw_string_ostream(entry->second) << loc;
      entry->second = toUtf8(entry->second);
    }
    return entry->second;
  };
  for (const Mutation &mutation : mutations) {
    llvm::json::OStream out(stream);
    auto printIfSet = [&](StringRef key, StringRef value) {
      if (!value.empty())
        out.attribute(key, toUtf8(value));
    };
    auto printList = [&](StringRef key, ArrayRef<OpRef> refs) {
      out.attributeArray(key, [&] {
        for (const OpRef &ref : refs)
          out.object([&] {
            out.attribute("id", ref.id);
            out.attribute("op", toUtf8(ref.name.getStringRef()));
            out.attribute("loc", textOf(ref.loc));
            if (ref.line != 0)
              out.attribute("line", ref.line);
          });
      });
    };
    out.object([&] {
      out.attribute("pass", toUtf8(step.pass));
      out.attribute("kind", nameOf(mutation.kind));
      out.attribute("unit", nameOf(mutation.unit));
      printList("from", mutation.from);
      printList("to", mutation.to);
      printIfSet("detail", mutation.detail);
      printIfSet("pattern", step.pattern);
      printIfSet("before", step.dumpBefore);
      printIfSet("after", step.dumpAfter);
    });
    stream << "\n";
  }
}

void printGraphviz(raw_ostream &stream, const Step &step, ArrayRef<Mutation> mutations) {
  for (const Mutation &mutation : mutations) {
    if (mutation.unit != Mutation::Unit::Operation)
      continue;
    for (const OpRef &ref : llvm::concat<const OpRef>(mutation.from, mutation.to))
      stream << "  op" << ref.id << " [label=\""
             << llvm::DOT::EscapeString(ref.name.getStringRef().str()) << " #" << ref.id
             << "\"];\n";
    std::string label = llvm::DOT::EscapeString(step.pass + "\n" + nameOf(mutation.kind).str());
    for (const OpRef &from : mutation.from)
      for (const OpRef &to : mutation.to)
        stream << "  op" << from.id << " -> op" << to.id << " [label=\"" << label << "\"];\n";
    if (mutation.from.empty() || mutation.to.empty())
      stream << "  op" << (mutation.to.empty() ? mutation.from : mutation.to).front().id
             << " [color=" << (mutation.to.empty() ? "red" : "darkgreen") << ", xlabel=\"" << label
             << "\"];\n";
  }
}

} // namespace provenance
