#include "emit/Manifest.h"

#include "analysis/Sources.h"

#include "ferrule_abi.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace ferrule {
namespace {

constexpr int kFormat = 1;

/// A name in a model is any bytes, and JSON is UTF-8.
json::Value text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

json::Array texts(ArrayRef<std::string> strings) { return json::Array(map_range(strings, text)); }

/// The nodes' names, then the distinct positions in the user's files.
json::Array sourceList(mlir::Location loc) {
  std::vector<std::string> names, positions;
  for (const Source &source : sourcesOf(loc)) {
    if (!source.name.empty())
      names.push_back(source.name);
    std::string position = source.file + ":" + std::to_string(source.line);
    if (!source.file.empty() && !is_contained(positions, position))
      positions.push_back(position);
  }
  append_range(names, positions);
  return texts(names);
}

json::Array operatorList(mlir::Location loc) {
  json::Array operators;
  for (const Source &source : sourcesOf(loc))
    if (!source.op.empty())
      operators.push_back(text(source.op));
  return operators;
}

void printTensor(json::OStream &out, const Interface &interface, const InterfaceTensor &tensor) {
  json::Array shape, least, greatest;
  for (auto [extent, bounds] : zip(tensor.info.shape.getResults(), tensor.bounds)) {
    bool isFixed = isa<mlir::AffineConstantExpr>(extent);
    shape.push_back(isFixed ? json::Value(bounds.max) : text(interface.toText(extent)));
    least.push_back(bounds.min);
    greatest.push_back(bounds.max);
  }
  bool varies = shape != greatest;
  out.attribute("name", text(tensor.info.name));
  out.attribute("dtype", tensor.type->longName);
  out.attribute("shape", std::move(shape));
  if (varies) {
    out.attribute("min_shape", std::move(least));
    out.attribute("max_shape", std::move(greatest));
  }
  if (!tensor.info.state.empty()) {
    out.attribute("output", text(tensor.info.state));
    out.attribute("offset", tensor.offset);
  }
  if (const std::optional<Quantization> &quantization = tensor.info.quantization) {
    out.attribute("scale", quantization->scale);
    out.attribute("zero_point", quantization->zeroPoint);
  }
}

/// Prints `items` as an array of objects, whose attributes come from `fill`.
template <typename Items, typename Fill>
void printObjects(json::OStream &out, StringRef key, const Items &items, Fill fill) {
  out.attributeArray(key, [&] {
    for (const auto &item : items)
      out.object([&] { fill(item); });
  });
}

/// The buffers that are live in the layer where their sizes have the greatest sum.
std::vector<ArenaBuffer> peakBuffers(const Program &program) {
  std::map<int64_t, int64_t> change;
  for (const ArenaBuffer &buffer : program.buffers) {
    change[buffer.firstLayer] += buffer.bytes;
    change[buffer.lastLayer + 1] -= buffer.bytes;
  }
  int64_t live = 0, peakBytes = 0, peakLayer = 0;
  for (auto [layer, bytes] : change) {
    live += bytes;
    if (live > peakBytes)
      std::tie(peakBytes, peakLayer) = std::pair(live, layer);
  }
  std::vector<ArenaBuffer> peak;
  copy_if(program.buffers, std::back_inserter(peak), [&](const ArenaBuffer &buffer) {
    return buffer.firstLayer <= peakLayer && peakLayer <= buffer.lastLayer;
  });
  return peak;
}

void printMemory(json::OStream &out, const Program &program) {
  out.attribute("arena_bytes", program.arenaBytes);
  out.attribute("weights_bytes", alignTo(program.weightsBytes, FERRULE_ALIGNMENT));
  out.attribute("l2_bytes", program.fastMemoryBytes);
  printObjects(out, "peak", peakBuffers(program), [&](const ArenaBuffer &buffer) {
    bool inLayer = 0 <= buffer.firstLayer && buffer.firstLayer < std::ssize(program.layers);
    out.attribute("layer", text(inLayer ? program.layers[buffer.firstLayer].name : ""));
    out.attribute("scratch", buffer.firstLayer == buffer.lastLayer);
    out.attribute("offset", buffer.offset);
    out.attribute("bytes", buffer.bytes);
    out.attribute("sources", sourceList(buffer.loc));
  });
}

void printLayer(json::OStream &out, const Layer &layer) {
  out.attribute("name", text(layer.name));
  out.attribute("function", layer.function);
  out.attribute("kernel", layer.kernel);
  out.attribute("dtype", layer.dtype);
  out.attribute("macs", layer.macs);
  out.attribute("offloaded", layer.offloaded);
  if (layer.offloaded) {
    out.attribute("error_units", std::ceil(layer.errorUnits * 100) / 100);
    out.attribute("unconfirmed", texts(layer.unconfirmed));
  }
  out.attribute("declined", texts(layer.declined));
  out.attribute("sources", sourceList(layer.loc));
  out.attribute("operators", operatorList(layer.loc));
}

} // namespace

void printManifest(raw_ostream &stream, const CompiledModel &model, ArrayRef<std::string> files) {
  json::OStream out(stream, /*IndentSize=*/2);
  const Interface &interface = model.interface;
  auto tensor = [&](const InterfaceTensor &item) { printTensor(out, interface, item); };
  out.object([&] {
    out.attribute("format", kFormat);
    out.attribute("generator", "ferrule");
    out.attribute("version", FERRULE_VERSION);
    out.attribute("name", model.options.prefix);
    out.attribute("target", model.target.text);
    out.attribute("c_flags", texts(cFlags(model.target)));
    out.attribute("cpu_features", texts(model.target.toolchain.requiredFeatures));
    out.attribute("profile_layers", model.target.profileLayers);
    if (!model.program.packaging.imports.empty())
      out.attribute("imports", texts(model.program.packaging.imports));
    out.attribute("files", texts(files));
    printObjects(out, "dims", interface.dims, [&](const InterfaceDim &item) {
      out.attribute("name", text(item.dim.name));
      out.attribute("min", item.dim.min);
      out.attribute("max", item.dim.max);
      if (item.dim.isUnbounded)
        out.attribute("unbounded", true);
    });
    printObjects(out, "data_sizes", interface.dataSizes, [&](const DataSize &item) {
      out.attribute("name", text(item.name));
      out.attribute("min", item.min);
      out.attribute("max", item.max);
    });
    printObjects(out, "inputs", interface.inputs, tensor);
    printObjects(out, "outputs", interface.outputs, tensor);
    printObjects(out, "states", interface.states, tensor);
    out.attributeObject("memory", [&] {
      if (!interface.states.empty())
        out.attribute("state_bytes", interface.stateBytes);
      printMemory(out, model.program);
    });
    printObjects(out, "layers", model.program.layers,
                 [&](const Layer &layer) { printLayer(out, layer); });
  });
  stream << "\n";
}

void printSourceMap(raw_ostream &stream, const Program &program, int64_t firstLine) {
  llvm::SetVector<mlir::Location> known;
  llvm::DenseMap<mlir::Location, int64_t> indexOf;
  json::Array ranges;
  ArrayRef<mlir::Location> lines = program.lineSources;
  for (size_t begin = 0, end = 0; begin < lines.size(); begin = end) {
    while (end < lines.size() && lines[end] == lines[begin])
      ++end;
    json::Array indices;
    for (const Source &source : sourcesOf(lines[begin])) {
      mlir::Location key = source.toLocation(lines[begin].getContext());
      indices.push_back(indexOf.try_emplace(key, known.size()).first->second);
      known.insert(key);
    }
    if (!indices.empty())
      ranges.push_back(json::Object{{"first", firstLine + begin},
                                    {"last", firstLine + end - 1},
                                    {"sources", std::move(indices)}});
  }

  json::Array sources;
  for (mlir::Location loc : known) {
    Source source = sourcesOf(loc).front();
    sources.push_back(json::Object{{"name", text(source.name)},
                                   {"op", text(source.op)},
                                   {"module", text(source.module)},
                                   {"file", text(source.file)},
                                   {"line", source.line}});
  }
  stream << json::Value(json::Object{{"format", kFormat},
                                     {"sources", std::move(sources)},
                                     {"files", json::Object{{"lib0.c", std::move(ranges)}}}})
         << "\n";
}

} // namespace ferrule
