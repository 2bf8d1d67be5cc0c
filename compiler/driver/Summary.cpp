#include "driver/Summary.h"

#include "driver/Options.h"
#include "driver/Terminal.h"
#include "emit/Manifest.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <nlohmann/json.hpp>

using llvm::formatv;

namespace ferrule {
namespace {

constexpr size_t kShownPatterns = 5;
constexpr size_t kShownReasons = 8;
constexpr size_t kShownNames = 3;

constexpr std::pair<const char *, const char *> kWorkColumns[] = {
    {"least_cycles", "MMA cycles at least"},
    {"vector_ops", "vector operations"},
    {"scalar_elements", "scalar elements"},
    {"copied_bytes", "copied bytes"},
    {"ddr_bytes", "DDR bytes"}};

using Lines = std::vector<std::string>;

/// Keeps its keys in the order of their first use.
template <typename Value>
using ByText = llvm::MapVector<std::string, Value, llvm::StringMap<unsigned>>;

/// Equal counts keep their order.
auto mostCommonFirst(const ByText<int64_t> &counts) {
  std::multimap<int64_t, std::string, std::greater<>> sorted;
  for (const auto &[text, count] : counts)
    sorted.emplace(count, text);
  return sorted;
}

std::string plural(size_t count, llvm::StringRef noun) {
  return formatv("{0} {1}{2}", count, noun, count == 1 ? "" : "s");
}

std::string plainText(const Json &value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// A layer's operators, with its quantise and dequantise nodes named once, at the end.
std::string patternOf(const Json &layer) {
  Lines all = layer.at("operators"), operators = all;
  llvm::erase(operators, "QuantizeLinear");
  llvm::erase(operators, "DequantizeLinear");
  if (!operators.empty() && operators.size() < all.size())
    operators.emplace_back("Q/DQ");
  ByText<int64_t> counts;
  for (const std::string &name : operators.empty() ? all : operators)
    ++counts[name];
  Lines terms;
  for (const auto &[name, count] : counts)
    terms.push_back(count == 1 ? name : std::to_string(count) + " " + name);
  return llvm::join(terms, " + ");
}

class Summary {
public:
  Summary(const Json &manifest, bool isVerbose)
      : manifest(manifest), memory(manifest.at("memory")), layers(manifest.at("layers")),
        isVerbose(isVerbose) {
    for (const Json &dim : manifest.at("dims"))
      if (dim.value("unbounded", false))
        unbounded.push_back(dim.at("name"));
    llvm::sort(unbounded);
    unbounded.erase(llvm::unique(unbounded), unbounded.end());
  }

  std::string text(llvm::StringRef whyNoLibrary) {
    add("target", {plainText(manifest.at("target"))});
    add("inputs", tensors("inputs"));
    add("outputs", tensors("outputs"));
    add("state", tensors("states"));
    add("sizes", conditions());
    addMemory();
    addLayers();
    if (manifest.contains("dsp_mode")) {
      add("c7x", dsp());
      add("work", heaviest());
      add("slow", byReason("slow"));
    }
    addNote(whyNoLibrary);
    return table();
  }

  /// What the entry points of a folder share.
  std::string folderText(llvm::StringRef whyNoLibrary) {
    add("target", {plainText(manifest.at("target"))});
    add("state", tensors("states"));
    addMemory();
    addNote(whyNoLibrary);
    return formatTable(rows, {}, /*indent=*/2);
  }

  std::string entryText() {
    add("inputs", tensors("inputs"));
    add("outputs", tensors("outputs"));
    add("sizes", conditions());
    add("weights", {bytes("used_weights_bytes") + ", of which " + bytes("shared_weights_bytes") +
                    " are shared"});
    addLayers();
    return "Entry point " + plainText(manifest.at("entry")) + "\n" + table();
  }

private:
  void addLayers() {
    add("layers", {work()});
    add("fused", fused());
    add("declined", byReason("declined"));
    Lines warnings = plainLoops();
    for (const Json &growth : memory.value("grown_weights", Json::array()))
      warnings.push_back("the weights grew by " + formatBytes(growth.at("bytes")) + ": " +
                         plainText(growth.at("reason")));
    add("warning", warnings);
  }

  [[nodiscard]] Lines plainLoops() const {
    std::multimap<double, const Json *, std::greater<>> byShare;
    for (const Json &layer : layers)
      if (layer.contains("plain_loops"))
        byShare.emplace(layer.at("plain_loops"), &layer);
    Lines lines;
    for (auto [share, layer] : byShare)
      lines.push_back(formatv("'{0}' ({1}) runs in plain loops, and is about {2:P0} of the work",
                              plainText(layer->at("name")), patternOf(*layer), share));
    return shortened(lines, kShownNames, "other such layer");
  }

  void addNote(llvm::StringRef whyNoLibrary) {
    if (!hasLibrary() && manifest.value("dsp_mode", "") != kBoardMode)
      add("note", {formatv("no {0}, code size or stack: {1}", kLibraryFile, whyNoLibrary)});
  }

  [[nodiscard]] std::string table() const {
    std::string text = formatTable(rows, {}, /*indent=*/2);
    return isVerbose ? text + "\n\n" + layerTable() : text;
  }

  void add(std::string heading, const Lines &lines) {
    for (const std::string &line : lines)
      rows.push_back({std::exchange(heading, ""), line});
  }

  [[nodiscard]] bool hasLibrary() const {
    return llvm::is_contained(manifest.at("files").get<Lines>(), kLibraryFile);
  }

  [[nodiscard]] std::string bytes(const char *key) const { return formatBytes(memory.at(key)); }

  [[nodiscard]] size_t shown(size_t count, size_t most) const {
    return isVerbose ? count : std::min(count, most);
  }

  /// As --shape takes it, unless some dimension has no bound.
  [[nodiscard]] std::string shapeOf(const Json &tensor) const {
    const Json &shape = tensor.at("shape");
    bool showsBounds = unbounded.empty() && tensor.contains("min_shape");
    Lines extents;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Json &least = (showsBounds ? tensor.at("min_shape") : shape).at(axis);
      const Json &greatest = (showsBounds ? tensor.at("max_shape") : shape).at(axis);
      extents.push_back(plainText(least) + (least == greatest ? "" : ".." + plainText(greatest)));
    }
    return extents.empty() ? "scalar" : llvm::join(extents, "x");
  }

  [[nodiscard]] Lines tensors(const char *role) const {
    Lines lines;
    for (const Json &tensor : manifest.at(role)) {
      llvm::raw_string_ostream line(lines.emplace_back());
      line << plainText(tensor.at("name")) << ": " << plainText(tensor.at("dtype")) << " "
           << shapeOf(tensor);
      if (double scale = tensor.value("scale", 0.0); scale != 0)
        line << llvm::format(", scale %.6g, zero point ", scale) << tensor.value("zero_point", 0LL);
    }
    return lines;
  }

  [[nodiscard]] Lines conditions() const {
    Lines lines;
    for (const Json &condition : manifest.value("conditions", Json::array())) {
      std::string branch = condition.value("branch", "");
      lines.push_back((branch.empty() ? "" : "in " + branch + ", ") +
                      plainText(condition.at("text")));
    }
    return lines;
  }

  void addMemory() {
    std::string weights = bytes("weights_bytes") + " of weights, ", arena = bytes("arena_bytes");
    if (!unbounded.empty())
      arena += " or more: " + llvm::join(unbounded, ", ") + " can be any " +
               (manifest.contains("conditions") ? "valid " : "") + "size; --shape sets a bound";
    bool isMeasured = memory.contains("code_bytes");
    add("flash",
        {isMeasured ? bytes("flash_bytes") + ": " + weights + bytes("code_bytes") + " of code"
                    : weights + "and the code"});
    add("arena", {arena});
    if (isMeasured)
      add("stack", {memory.at("stack_bytes").is_null()
                        ? "unknown: " + plainText(manifest.at("c_compiler")) + " does not report it"
                        : bytes("stack_bytes") + " at worst, besides the C library's"});
  }

  [[nodiscard]] std::string work() const {
    if (layers.empty())
      return "0";
    ByText<int64_t> types;
    double macs = 0;
    for (const Json &layer : layers) {
      ++types[layer.at("dtype")];
      macs += layer.at("macs").get<double>();
    }
    Lines kinds;
    for (const auto &[count, type] : mostCommonFirst(types))
      kinds.push_back(formatv("{0} {1}", count, type));
    std::string amount = formatCount(macs);
    return formatv("{0} ({1}), {2}{3}MACs", layers.size(), llvm::join(kinds, ", "), amount,
                   llvm::isAlpha(amount.back()) ? "" : " ");
  }

  [[nodiscard]] Lines fused() const {
    ByText<int64_t> patterns;
    for (const Json &layer : layers)
      if (layer.at("operators").size() > 1)
        ++patterns[patternOf(layer)];
    Lines lines;
    for (const auto &[count, pattern] : mostCommonFirst(patterns))
      lines.push_back(formatv("{0} x {1}", count, pattern));
    return lines.empty() ? Lines{"nothing"} : shortened(lines, kShownPatterns, "other pattern");
  }

  /// The layers that give each of the reasons under `key`.
  [[nodiscard]] Lines byReason(const char *key) const {
    ByText<Lines> layersOf;
    for (const Json &layer : layers)
      for (const Json &reason : layer.value(key, Json::array()))
        layersOf[reason].push_back("'" + plainText(layer.at("name")) + "'");
    Lines lines;
    for (auto &[reason, names] : layersOf) {
      if (size_t hidden = names.size() - shown(names.size(), kShownNames)) {
        names.resize(kShownNames);
        names.push_back(formatv("and {0} more", hidden));
      }
      lines.push_back(llvm::join(names, ", ") + ": " + reason);
    }
    return shortened(lines, kShownReasons, "other reason");
  }

  [[nodiscard]] Lines shortened(Lines lines, size_t most, llvm::StringRef noun) const {
    if (size_t hidden = lines.size() - shown(lines.size(), most)) {
      lines.resize(most);
      lines.push_back("and " + plural(hidden, noun) + " (--verbose lists them)");
    }
    return lines;
  }

  [[nodiscard]] Lines dsp() const {
    size_t offloaded = 0, unconfirmed = 0;
    double offloadedMacs = 0, macs = 0;
    for (const Json &layer : layers) {
      macs += layer.at("macs").get<double>();
      if (layer.at("offloaded").get<bool>()) {
        ++offloaded;
        offloadedMacs += layer.at("macs").get<double>();
        unconfirmed += !layer.at("unconfirmed").empty();
      }
    }
    Lines lines{formatv("{0} and {1:P1} of the MACs on the MMA, {2} of L2",
                        plural(offloaded, "layer"), offloadedMacs / std::max(macs, 1.0),
                        bytes("l2_bytes"))};
    if (unconfirmed > 0)
      lines.push_back(formatv(
          "unconfirmed points of TI's interface in {0}: the manifest lists them", unconfirmed));
    bool isForBoard = plainText(manifest.at("dsp_mode")) == kBoardMode;
    if (hasLibrary() && !isForBoard)
      lines.emplace_back(
          "lib0.out is an emulation: its code size, stack and times are this machine's");
    if (!hasLibrary() && isForBoard)
      lines.emplace_back(
          "no lib0.out: set TI_CGT_C7000_PATH, and run 'sh build_dload.sh' in the folder");
    return lines;
  }

  /// For each count, the layers that have most of it.
  [[nodiscard]] Lines heaviest() const {
    Lines lines;
    for (auto [key, title] : kWorkColumns) {
      ByText<int64_t> counts;
      for (const Json &layer : layers)
        if (int64_t count = layer.value(key, int64_t{0}); count > 0)
          counts[layer.at("name")] = count;
      Lines first;
      for (const auto &[count, name] : mostCommonFirst(counts))
        if (first.size() < kShownNames)
          first.push_back(formatv("'{0}' {1}", name, formatCount(static_cast<double>(count))));
      if (!first.empty())
        lines.push_back(formatv("most {0}: {1}", title, llvm::join(first, ", ")));
    }
    if (!lines.empty())
      lines.emplace_back("these are counts and lower bounds, not times");
    return lines;
  }

  [[nodiscard]] std::string layerTable() const {
    std::vector<TableRow> table{{"#", "layer", "kernel", "dtype", "MACs", "operators"}};
    for (const Json &layer : layers) {
      double macs = layer.at("macs");
      table.push_back({std::to_string(table.size() - 1), plainText(layer.at("name")),
                       plainText(layer.at("kernel")), plainText(layer.at("dtype")),
                       macs > 0 ? formatCount(macs) : "-", patternOf(layer)});
    }
    if (!manifest.contains("dsp_mode"))
      return formatTable(table, {0, 4}, /*indent=*/2);
    for (auto [key, title] : kWorkColumns) {
      table.front().insert(table.front().end() - 1, title);
      for (auto [row, layer] : llvm::zip(llvm::drop_begin(table), layers)) {
        double count = layer.value(key, 0.0);
        row.insert(row.end() - 1, count > 0 ? formatCount(count) : "-");
      }
    }
    return formatTable(table, {0, 4, 5, 6, 7, 8, 9}, /*indent=*/2);
  }

  const Json &manifest, &memory, &layers;
  bool isVerbose;
  Lines unbounded;
  std::vector<TableRow> rows;
};

} // namespace

std::string summarise(llvm::StringRef manifest, bool isVerbose, llvm::StringRef whyNoLibrary) {
  Json whole = parseManifest(manifest);
  if (!whole.contains("entries"))
    return Summary(whole, isVerbose).text(whyNoLibrary);
  std::string entries;
  whole["dims"] = whole["layers"] = Json::array();
  for (const Json &entry : entryManifests(whole)) {
    entries += "\n" + Summary(entry, isVerbose).entryText();
    for (const Json &dim : entry.at("dims"))
      whole["dims"].push_back(dim);
  }
  return Summary(whole, isVerbose).folderText(whyNoLibrary) + entries;
}

} // namespace ferrule
