#include "emit/TemplateValues.h"

#include "emit/AddressSpace.h"
#include "emit/CNames.h"
#include "emit/EmbeddedFiles.h"

#include "ferrule_abi.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ferrule {
namespace {

constexpr size_t kMaxLineLength = 100;

/// Mustache would print a number through a double.
std::string number(int64_t value) { return std::to_string(value); }

/// Printable ASCII that can neither end a comment, nor start one, nor form a trigraph.
std::string commentText(StringRef text) {
  std::string result;
  for (char c : text) {
    char previous = result.empty() ? '\0' : result.back();
    bool pairsUp = (previous == '*' && c == '/') || (previous == '/' && c == '*') ||
                   (previous == '?' && c == '?');
    if (isPrint(c) && c != '\\' && !pairsUp)
      result += c;
    else
      result += "\\x" + toHex(StringRef(&c, 1), /*LowerCase=*/true);
  }
  return result;
}

/// Joins `items` with commas, in lines that fit once the first has `start` in front.
std::string wrapList(std::string start, ArrayRef<std::string> items) {
  std::string text = std::move(start);
  size_t lineStart = 0;
  for (auto [i, item] : enumerate(items)) {
    if (i > 0 && text.size() - lineStart + item.size() + 8 > kMaxLineLength) {
      lineStart = text.size() + 2;
      text += ",\n    ";
    } else if (i > 0) {
      text += ", ";
    }
    text += item;
  }
  return text;
}

/// C99 has no empty initialiser.
std::string initialiser(ArrayRef<std::string> items) {
  return items.empty() ? "{0}" : wrapList("{", items) + "}";
}

/// `ferrule_model::names`, as characters: C99 compilers need not take long string literals.
class NameTable {
public:
  std::string add(StringRef name) {
    std::vector<std::string> characters;
    for (char c : name) {
      if (isPrint(c) && c != '\'' && c != '\\')
        characters.push_back({'\'', c, '\''});
      else
        characters.push_back("'\\x" + toHex(StringRef(&c, 1), /*LowerCase=*/true) + "'");
    }
    characters.emplace_back("0,");
    rows.push_back(json::Object{{"characters", wrapList("", characters)}});
    return number(std::exchange(size, size + characters.size()));
  }

  json::Array rows;

private:
  int64_t size = 0;
};

/// Nine digits give back the same float.
std::string scaleLiteral(float value) { return formatv("{0:e8}f", value); }

json::Object tensorValues(const Interface &interface, const InterfaceTensor &tensor, StringRef role,
                          size_t index, NameTable &names) {
  json::Array axes;
  std::vector<std::string> texts, least, greatest;
  std::string ifNotEmpty;
  for (auto [axis, extent, bounds] : enumerate(tensor.info.shape.getResults(), tensor.bounds)) {
    axes.push_back(
        json::Object{{"axis", number(axis)},
                     {"extent", interface.toC(extent)},
                     {"capacity", interface.toC(interface.capacityOf(extent))},
                     {"mismatch", stringLiteral(formatv("axis {0} of '{1}' must equal {2}", axis,
                                                        tensor.info.name, interface.toText(extent))
                                                    .str())},
                     {"varies", !isa<mlir::AffineConstantExpr>(extent)}});
    texts.push_back(interface.toText(extent));
    least.push_back(number(bounds.min));
    greatest.push_back(number(bounds.max));
    if (bounds.min == 0)
      ifNotEmpty += " && " + interface.toC(interface.capacityOf(extent)) + " != 0";
  }
  json::Object values{{"role", role.str()},
                      {"index", number(index)},
                      {"macro", role.upper() + number(index)},
                      {"c_name", tensor.cName},
                      {"c_type", tensor.type->cType},
                      {"comment", commentText(tensor.info.name)},
                      {"name_offset", names.add(tensor.info.name)},
                      {"dtype", tensor.type->longName},
                      {"dtype_constant", "FERRULE_" + StringRef(tensor.type->longName).upper()},
                      {"rank", number(texts.size())},
                      {"shape_capacity", number(std::max<size_t>(texts.size(), 1))},
                      {"shape_text", commentText(join(texts, ", "))},
                      {"dynamic", least != greatest && !tensor.isUnbounded},
                      {"has_size", !tensor.isUnbounded},
                      {"min_shape", initialiser(least)},
                      {"max_shape", initialiser(greatest)},
                      {"axes", std::move(axes)},
                      {"if_not_empty", ifNotEmpty},
                      {"elements", number(tensor.maxElements)},
                      {"bytes", number(tensor.maxElements * tensor.type->bytes())}};
  if (!tensor.info.state.empty())
    values["in_state"] = json::Object{{"offset", number(tensor.offset)}};
  if (tensor.info.mostRows)
    values["counts_rows"] = json::Object{{"most", number(*tensor.info.mostRows)}};
  if (const std::optional<Quantization> &quantization = tensor.info.quantization)
    values["quantised"] = json::Object{{"scale", scaleLiteral(quantization->scale)},
                                       {"zero_point", number(quantization->zeroPoint)}};
  return values;
}

json::Value dimValues(const InterfaceDim &dim) {
  return json::Object{
      {"c_name", dim.cName},
      {"macro", StringRef(dim.cName).upper()},
      {"comment", commentText(dim.dim.name)},
      {"min", number(dim.dim.min)},
      {"max", number(dim.dim.max)},
      {"range_literal",
       stringLiteral(
           formatv("{0} must be from {1} to {2}", dim.dim.name, dim.dim.min, dim.dim.max).str())},
      {"is_open", dim.dim.isUnbounded},
      {"is_room", dim.dim.isRoom},
      {"room_number", number(dim.input)},
      {"from_inputs",
       dim.dim.isRoom ? formatv("fr_room(rooms, {0}, {1})", dim.input, dim.dim.min).str()
                      : formatv("(ptrdiff_t)inputs[{0}].shape[{1}]", dim.input, dim.axis).str()}};
}

std::vector<std::string> runParameters(const Interface &interface, const std::string &prefix) {
  std::vector<std::string> parameters{"const ferrule_context *context"};
  for (const InterfaceDim &dim : interface.dims)
    parameters.push_back("ptrdiff_t " + dim.cName);
  for (const InterfaceTensor &input : interface.inputs)
    parameters.push_back((Twine("const ") + input.type->cType + " *" + input.cName).str());
  for (const InterfaceTensor &output : interface.outputs)
    parameters.push_back((Twine(output.type->cType) + " *" + output.cName).str());
  if (!interface.dims.empty() || !interface.dataSizes.empty())
    parameters.push_back(prefix + "_shapes *shapes");
  return parameters;
}

/// A model that checks sizes in the middle of a run has a second form of the run, with a report.
void addRunFunctions(json::Object &values, const CompiledModel &model, const std::string &prefix) {
  std::vector<std::string> parameters = runParameters(model.interface, prefix);
  std::string plain = wrapList("int " + prefix + "_run(", parameters) + ")";
  values["run_declaration"] = plain;
  values["full_run_declaration"] = plain;
  size_t rooms = model.program.signature.roomsBefore(model.interface.dims.size());
  values["num_rooms"] = number(rooms);
  values["has_rooms"] = rooms > 0;
  values["plans"] = model.program.reports || !model.interface.dims.empty();
  values["reports"] = model.program.reports;
  if (!model.program.reports)
    return;
  auto arguments = map_to_vector(parameters, [](const std::string &parameter) {
    return parameter.substr(parameter.find_last_of(" *") + 1);
  });
  arguments.emplace_back("&report");
  values["full_run_call"] = wrapList("  return " + prefix + "_run_reporting(", arguments) + ");";
  parameters.emplace_back("ferrule_report *report");
  values["full_run_declaration"] = wrapList("int " + prefix + "_run_reporting(", parameters) + ")";
}

std::string dimList(const Interface &interface, StringRef type) {
  return join(
      map_range(interface.dims, [&](const InterfaceDim &dim) { return (type + dim.cName).str(); }),
      ", ");
}

json::Array arenaSlots(const CompiledModel &model) {
  json::Array slots;
  for (mlir::AffineMap slot : model.program.arenaSlots)
    slots.push_back(json::Object{
        {"candidates", json::Array(map_range(slot.getResults(), [&](mlir::AffineExpr bytes) {
           return model.interface.toC(bytes);
         }))}});
  return slots;
}

void addConditions(json::Object &values, const Interface &interface) {
  // The ranges are checked first, so what follows from them needs no code.
  auto rangeOf = [&](unsigned i) {
    return Interval{interface.dims[i].dim.min, interface.dims[i].dim.max};
  };
  json::Array stated, checked;
  for (const SizeCondition &condition : interface.conditions) {
    bool isInBranch = !condition.branch.empty();
    stated.push_back(
        commentText((isInBranch ? "in " + condition.branch + ", " : "") + condition.text));
    std::vector<std::string> failures;
    for (auto [gap, isEquality] :
         zip(condition.valid.getConstraints(), condition.valid.getEqFlags()))
      if (isEquality || boundsOver(gap, 0, rangeOf).value_or(Interval{-1, 0}).min < 0)
        failures.push_back(interface.toC(gap) + (isEquality ? " != 0" : " < 0"));
    if (!isInBranch && !failures.empty())
      checked.push_back(json::Object{{"fails", join(failures, " ||\n      ")},
                                     {"literal", stringLiteral(condition.text)}});
  }
  if (!stated.empty())
    values["has_conditions"] = json::Object{{"stated", std::move(stated)}};
  values["conditions"] = std::move(checked);
}

void addInterface(json::Object &values, const CompiledModel &model, NameTable &names) {
  const Interface &interface = model.interface;
  json::Array inputs, outputs, tensors;
  for (auto [index, input] : enumerate(interface.inputs)) {
    json::Object described = tensorValues(interface, input, "Input", index, names);
    if (model.program.inputOffsets.contains(input.info.name))
      described["in_arena"] =
          json::Object{{"offset", number(model.program.inputOffsets.at(input.info.name))}};
    inputs.push_back(std::move(described));
  }
  for (auto [index, output] : enumerate(interface.outputs))
    outputs.push_back(tensorValues(interface, output, "Output", index, names));
  append_range(tensors, inputs);
  append_range(tensors, outputs);
  json::Array described = tensors;
  for (auto [index, state] : enumerate(interface.states))
    described.push_back(tensorValues(interface, state, "State", index, names));
  values["described"] = std::move(described);
  if (!interface.states.empty())
    values["stateful"] = json::Object{{"num_states", number(interface.states.size())},
                                      {"state_bytes", number(interface.stateBytes)}};
  if (!interface.dataSizes.empty())
    values["data_sized"] = json::Object{{"num_sizes", number(interface.dataSizes.size())}};
  if (model.program.signature.hasUnboundedDims())
    values["unbounded"] = json::Object{{"slots", arenaSlots(model)}};
  values["has_shapes"] = !interface.dims.empty() || !interface.dataSizes.empty();
  values["dim_parameters"] = dimList(interface, "ptrdiff_t ");
  values["dim_arguments"] = dimList(interface, "");
  values["arguments"] = json::Array(interface.arguments);
  values["num_inputs"] = number(inputs.size());
  values["num_outputs"] = number(outputs.size());
  values["inputs"] = std::move(inputs);
  values["outputs"] = std::move(outputs);
  values["tensors"] = std::move(tensors);
  values["dims"] = json::Array(map_range(interface.dims, dimValues));
  values["has_dims"] = !interface.dims.empty();
  addRunFunctions(values, model, model.prefix());
}

void addTarget(json::Object &values, const Target &target) {
  const std::vector<std::string> &features = target.toolchain.requiredFeatures;
  values["target"] = target.text;
  values["c_flags"] = join(cFlags(target), " ");
  // Firmware has chosen its processor and its ABI, and its libraries must agree with it.
  std::vector<std::string> libraryFlags = cFlags(target);
  if (target.toolchain.bareMetal)
    libraryFlags.resize(libraryFlags.size() - target.toolchain.flags.size());
  values["library_flags"] = join(libraryFlags, " ");
  values["bare_metal"] = target.toolchain.bareMetal;
  values["cxx"] = target.platform.needsCxx;
  values["checks_layers"] = target.platform.checksLayers;
  values["checked"] = !target.skipRuntimeChecks;
  values["cpu_features"] = join(features, " ");
  if (!features.empty())
    values["cpu_mask"] = "FR_CPU_" + StringRef(join(features, " |\n      FR_CPU_")).upper();
}

void addLargeBlocks(json::Object &values, const CompiledModel &model) {
  int64_t memoryBytes = moduleMemoryBytes(model.program, model.interface);
  if (memoryBytes >= kLargeBytes)
    values["large_memory"] = json::Object{{"bytes", number(memoryBytes)}};
  if (model.program.weightsBytes >= kLargeBytes)
    values["large_weights"] = json::Object{{"section", largeWeightsSection(model.options)}};
  values["large"] = hasLargeBlock(model);
  values["needs_64_bits"] = needs64Bits(model.program, model.interface);
}

void addPackaging(json::Object &values, const Packaging &packaging) {
  for (const auto &[name, value] : packaging.values)
    values[name] = value;
  values["imports"] = json::Array(packaging.imports);
  for (const auto &[gap, name] : packaging.parts)
    values[gap] = StringRef(renderTemplate(name, json::Object(values))).rtrim('\n').str();
}

/// The library has the model's name wherever CMake allows. A name that CMake, or the Makefile that
/// it writes, has a use for is linked with `_model` appended.
json::Object cmakeValues(const std::string &name) {
  constexpr StringLiteral kReserved[] = {
      "all",         "clean",      "help",           "install",   "preinstall",
      "depend",      "edit_cache", "rebuild_cache",  "ALL_BUILD", "INSTALL",
      "ZERO_CHECK",  "Makefile",   "default_target", "NOTFOUND",  "cmake_check_build_system",
      "cmake_force", "CMakeFiles", "INTERFACE"};
  constexpr StringLiteral kLinkKeywords[] = {"debug",   "optimized",   "general",     "PUBLIC",
                                             "PRIVATE", "LINK_PUBLIC", "LINK_PRIVATE"};
  std::string other = name + "_model";
  if (is_contained(kReserved, name))
    return json::Object{{"library", other}, {"linked", other}};
  if (is_contained(kLinkKeywords, name))
    return json::Object{{"library", name}, {"linked", other}, {"aliased", true}};
  bool isForTests = name == "test" || name == "RUN_TESTS";
  if (!isForTests && name != "package" && name != "package_source" && name != "PACKAGE")
    return json::Object{{"library", name}, {"linked", name}};
  return json::Object{
      {"library", "${library}"},
      {"linked", other},
      {"aliased", true},
      {"reserved_if", isForTests ? "CMAKE_TESTING_ENABLED" : "CPack_CMake_INCLUDED"}};
}

} // namespace

json::Value templateValues(const CompiledModel &model, uint64_t fingerprint) {
  const Program &program = model.program;
  json::Object values{
      {"version", FERRULE_VERSION},
      {"prefix", model.prefix()},
      {"PREFIX", StringRef(model.prefix()).upper()},
      {"folder", model.options.prefix},
      {"function", model.entry.empty() ? "main" : model.entry},
      {"module_symbol", entryPrefix(FERRULE_MODULE_SYMBOL, model.entry)},
      {"header_file", model.file("lib0.h")},
      {"code_file", model.file("lib0.c")},
      {"map_file", model.file("source_map.json")},
      {"tick_unit", "cycles"},
      {"can_fail", program.canFail},
      {"packed", program.hasPackedEntry},
      {"embedded", model.options.embedWeights},
      {"fingerprint", "0x" + utohexstr(fingerprint, /*LowerCase=*/true)},
      {"arena_bytes", number(program.arenaBytes)},
      {"weights_bytes", number(alignTo(program.weightsBytes, FERRULE_ALIGNMENT))},
      {"defines", json::Array(program.defines)},
      {"includes", json::Array(map_range(program.includes, [](const std::string &path) {
         return sys::path::filename(path).str();
       }))}};
  if (!model.options.weightsSection.empty())
    values["section"] = model.options.weightsSection;

  if (program.needsFastMemoryHooks)
    values["fast_memory"] = json::Object{{"bytes", number(program.fastMemoryBytes)}};

  NameTable names;
  addInterface(values, model, names);
  addConditions(values, model.interface);
  addTarget(values, model.target);
  addLargeBlocks(values, model);
  values["cmake"] = cmakeValues(model.options.prefix);
  if (model.target.profileLayers && !program.layers.empty()) {
    std::vector<std::string> offsets;
    offsets.reserve(program.layers.size());
    for (const Layer &layer : program.layers)
      offsets.push_back(names.add(layer.name));
    values["profile"] = json::Object{{"num_layers", number(offsets.size())},
                                     {"layer_name_offsets", initialiser(offsets)}};
  }
  values["names"] = std::move(names.rows);
  addPackaging(values, program.packaging);
  return values;
}

json::Value folderValues(ArrayRef<CompiledModel> entries, uint64_t fingerprint) {
  json::Array each(map_range(
      entries, [&](const CompiledModel &model) { return templateValues(model, fingerprint); }));
  const CompiledModel &first = entries.front();
  json::Object values = *each.front().getAsObject();
  values["entries"] = std::move(each);
  if (first.entry.empty())
    return values;

  int64_t arenaBytes = 0, fastBytes = 0;
  bool isUnbounded = false;
  for (const CompiledModel &model : entries) {
    arenaBytes = std::max(arenaBytes, model.program.arenaBytes);
    fastBytes = std::max(fastBytes, model.program.fastMemoryBytes);
    isUnbounded |= model.program.signature.hasUnboundedDims();
  }
  values.erase("profile");
  values["several"] = true;
  values["first"] = first.prefix();
  values["prefix"] = first.options.prefix;
  values["PREFIX"] = StringRef(first.options.prefix).upper();
  if (!isUnbounded)
    values["largest_arena"] = number(arenaBytes);
  if (fastBytes > 0)
    values["largest_fast_memory"] = number(fastBytes);
  return values;
}

} // namespace ferrule
