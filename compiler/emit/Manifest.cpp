#include "emit/Manifest.h"

#include "analysis/Sources.h"

#include "ferrule_abi.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <nlohmann/json.hpp>

using namespace llvm;

namespace ferrule {
namespace {

constexpr int kFormat = 1;

/// A name in a model is any bytes, and JSON is UTF-8.
std::string text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

Json texts(ArrayRef<std::string> strings) { return to_vector(map_range(strings, text)); }

/// The nodes' names, then the distinct positions in the user's files.
Json sourceList(mlir::Location loc) {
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

Json operatorList(mlir::Location loc) {
  Json operators = Json::array();
  for (const Source &source : sourcesOf(loc))
    if (!source.op.empty())
      operators.push_back(text(source.op));
  return operators;
}

void describeTensor(Json &out, const Interface &interface, const InterfaceTensor &tensor) {
  Json shape = Json::array(), least = shape, greatest = shape;
  for (auto [extent, bounds] : zip(tensor.info.shape.getResults(), tensor.bounds)) {
    bool isFixed = isa<mlir::AffineConstantExpr>(extent);
    shape.push_back(isFixed ? Json(bounds.max) : Json(text(interface.toText(extent))));
    least.push_back(bounds.min);
    greatest.push_back(bounds.max);
  }
  bool varies = shape != greatest;
  out["name"] = text(tensor.info.name);
  out["dtype"] = text(tensor.type->longName);
  out["shape"] = std::move(shape);
  if (varies) {
    out["min_shape"] = std::move(least);
    out["max_shape"] = std::move(greatest);
  }
  if (!tensor.info.state.empty()) {
    out["output"] = text(tensor.info.state);
    out["offset"] = tensor.offset;
  }
  if (const std::optional<Quantization> &quantization = tensor.info.quantization) {
    out["scale"] = quantization->scale;
    out["zero_point"] = quantization->zeroPoint;
  }
}

/// A number, the name of a dimension, or an operator and its two operands.
Json formulaOf(mlir::AffineExpr expr, const Interface &interface) {
  auto combine = [](mlir::AffineExprKind kind, const Json &a, const Json &b) {
    using enum mlir::AffineExprKind;
    const char *name = kind == Add        ? "+"
                       : kind == Mul      ? "*"
                       : kind == Mod      ? "%"
                       : kind == FloorDiv ? "//"
                                          : "ceildiv";
    return Json::array({name, a, b});
  };
  return interpretAffine(
      expr, 0, [](int64_t number) { return Json(number); },
      [&](unsigned position) { return Json(text(interface.dims[position].dim.name)); }, combine);
}

void describeCondition(Json &out, const Interface &interface, const SizeCondition &condition) {
  out["text"] = text(condition.text);
  if (!condition.branch.empty())
    out["branch"] = text(condition.branch);
  out["zero"] = Json::array();
  out["not_negative"] = Json::array();
  for (auto [gap, isEquality] : zip(condition.valid.getConstraints(), condition.valid.getEqFlags()))
    out[isEquality ? "zero" : "not_negative"].push_back(formulaOf(gap, interface));
}

/// An array with an object for each of `items`, whose attributes come from `fill`.
template <typename Items, typename Fill> Json objects(const Items &items, Fill fill) {
  Json array = Json::array();
  for (const auto &item : items)
    fill(array.emplace_back(), item);
  return array;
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

void describeMemory(Json &out, const Program &program) {
  out["arena_bytes"] = program.arenaBytes;
  out["weights_bytes"] = alignTo(program.weightsBytes, FERRULE_ALIGNMENT);
  out["grown_weights"] = objects(program.grownWeights, [](Json &out, const GrownWeights &item) {
    out["bytes"] = item.bytes;
    out["reason"] = item.reason;
  });
  out["l2_bytes"] = program.fastMemoryBytes;
  out["peak"] = objects(peakBuffers(program), [&](Json &out, const ArenaBuffer &buffer) {
    bool inLayer = 0 <= buffer.firstLayer && buffer.firstLayer < std::ssize(program.layers);
    out["layer"] = text(inLayer ? program.layers[buffer.firstLayer].name : "");
    out["scratch"] = buffer.firstLayer == buffer.lastLayer;
    out["offset"] = buffer.offset;
    out["bytes"] = buffer.bytes;
    out["sources"] = sourceList(buffer.loc);
  });
}

void describeLayer(Json &out, const Layer &layer) {
  out["name"] = text(layer.name);
  out["function"] = layer.function;
  out["kernel"] = layer.kernel;
  out["dtype"] = layer.dtype;
  out["macs"] = layer.macs;
  out["offloaded"] = layer.offloaded;
  if (layer.offloaded) {
    out["error_units"] = std::ceil(layer.errorUnits * 100) / 100;
    out["unconfirmed"] = texts(layer.unconfirmed);
    out["least_cycles"] = layer.leastCycles;
  }
  if (const std::optional<LayerWork> &work = layer.work) {
    for (auto [key, count] : {std::pair("vector_ops", work->vectorOps),
                              {"vector_elements", work->vectorElements},
                              {"scalar_elements", work->scalarElements},
                              {"copied_bytes", work->copiedBytes},
                              {"ddr_bytes", work->slowBytes}})
      out[key] = static_cast<int64_t>(count);
    out["slow"] = texts(layer.slowForms);
  }
  if (layer.plainShare)
    out["plain_loops"] = std::round(*layer.plainShare * 1000) / 1000;
  out["declined"] = texts(layer.declined);
  out["sources"] = sourceList(layer.loc);
  out["operators"] = operatorList(layer.loc);
}

void describeEntry(Json &out, const CompiledModel &model) {
  const Interface &interface = model.interface;
  auto tensor = [&](Json &out, const InterfaceTensor &item) {
    describeTensor(out, interface, item);
  };
  out["dims"] = objects(interface.dims, [](Json &out, const InterfaceDim &item) {
    out["name"] = text(item.dim.name);
    out["min"] = item.dim.min;
    out["max"] = item.dim.max;
    if (item.dim.isUnbounded)
      out["unbounded"] = true;
    if (item.dim.isRoom)
      out["room"] = true;
  });
  if (!interface.conditions.empty() || !model.entry.empty())
    out["conditions"] = objects(interface.conditions, [&](Json &out, const SizeCondition &item) {
      describeCondition(out, interface, item);
    });
  out["data_sizes"] = objects(interface.dataSizes, [](Json &out, const DataSize &item) {
    out["name"] = text(item.name);
    out["min"] = item.min;
    out["max"] = item.max;
  });
  out["inputs"] = objects(interface.inputs, tensor);
  out["outputs"] = objects(interface.outputs, tensor);
  out["states"] = objects(interface.states, tensor);
  if (!interface.states.empty())
    out["memory"]["state_bytes"] = interface.stateBytes;
  describeMemory(out["memory"], model.program);
  out["layers"] = objects(model.program.layers, describeLayer);
}

/// How many bytes of the weights `model` reads, and how many of those another entry point reads.
void describeSharing(Json &out, const CompiledModel &model, ArrayRef<CompiledModel> entries) {
  size_t used = 0, shared = 0;
  for (const WeightsEntry &weights : model.program.weights) {
    auto reads = [&](const CompiledModel &x) {
      return x.program.usedWeights.contains(weights.offset);
    };
    size_t bytes = reads(model) ? weights.data.bytes().size() : 0;
    used += bytes;
    shared += count_if(entries, reads) > 1 ? bytes : 0;
  }
  out["used_weights_bytes"] = used;
  out["shared_weights_bytes"] = shared;
}

void describeEntries(Json &out, ArrayRef<CompiledModel> entries) {
  Json list = objects(entries, [&](Json &entry, const CompiledModel &model) {
    entry["entry"] = model.entry;
    entry["name"] = model.prefix();
    describeEntry(entry, model);
    describeSharing(entry["memory"], model, entries);
  });
  out["states"] = list.front()["states"];
  for (const char *key : {"state_bytes", "arena_bytes", "weights_bytes", "l2_bytes"})
    out["memory"][key] = *max_element(map_to_vector(
        list, [&](const Json &entry) { return entry.at("memory").value(key, int64_t{0}); }));
  out["entries"] = std::move(list);
}

std::string manifestText(const Json &manifest) { return manifest.dump(/*indent=*/2) + "\n"; }

} // namespace

std::string manifestOf(ArrayRef<CompiledModel> entries, ArrayRef<std::string> files) {
  const CompiledModel &model = entries.front();
  Json out;
  out["format"] = kFormat;
  out["generator"] = "ferrule";
  out["version"] = FERRULE_VERSION;
  out["name"] = model.options.prefix;
  out["target"] = model.target.text;
  out["architecture"] = model.architecture;
  if (!model.dspMode.empty())
    out["dsp_mode"] = model.dspMode;
  out["c_flags"] = texts(cFlags(model.target));
  out["cpu_features"] = texts(model.target.toolchain.requiredFeatures);
  out["profile_layers"] = model.target.profileLayers;
  if (!model.program.packaging.imports.empty())
    out["imports"] = texts(model.program.packaging.imports);
  out["files"] = texts(files);
  if (model.entry.empty())
    describeEntry(out, model);
  else
    describeEntries(out, entries);
  return manifestText(out);
}

Expected<std::string> recordLibrary(StringRef folder, StringRef manifest,
                                    const std::optional<LibraryFacts> &facts) {
  Json out = parseManifest(manifest);
  out["files"].push_back(kLibraryFile.str());
  if (facts) {
    out["c_compiler"] = text(facts->cCompiler);
    out["architecture"] = text(facts->architecture);
    Json &memory = out["memory"];
    memory["code_bytes"] = facts->codeBytes;
    memory["flash_bytes"] = facts->codeBytes + memory["weights_bytes"].get<int64_t>();
    memory["stack_bytes"] = facts->stackBytes ? Json(*facts->stackBytes) : Json(nullptr);
  }
  std::string result = manifestText(out);
  if (Error error = writeFile(folder, kManifestFile, result))
    return std::move(error);
  return result;
}

Json parseManifest(StringRef text) { return Json::parse(text.begin(), text.end()); }

std::vector<Json> entryManifests(const Json &manifest) {
  if (!manifest.contains("entries"))
    return std::vector<Json>(1, manifest);
  std::vector<Json> manifests;
  for (const Json &entry : manifest.at("entries"))
    manifests.emplace_back(manifest).update(entry, /*merge_objects=*/true);
  return manifests;
}

void printSourceMap(raw_ostream &stream, const Program &program, StringRef file,
                    int64_t firstLine) {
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
                                     {"files", json::Object{{file.str(), std::move(ranges)}}}})
         << "\n";
}

} // namespace ferrule
