#include "target/Target.h"

#include "ir/Marks.h"

#include "ferrule_tile_limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/StringSaver.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kKiB = 1024;

/// `extensions` are features beyond the level, which the C compiler must be told of.
Toolchain x86(StringRef level, std::vector<std::string> features,
              ArrayRef<StringRef> extensions = {}) {
  Toolchain toolchain{
      "x86_64", "x86_64-linux-gnu-gcc", {("-march=" + level).str()}, std::move(features)};
  for (StringRef extension : extensions) {
    toolchain.flags.push_back(("-m" + extension).str());
    toolchain.requiredFeatures.emplace_back(extension);
  }
  return toolchain;
}

Toolchain aarch64(StringRef cpu, std::vector<std::string> features) {
  return {"aarch64", "aarch64-linux-gnu-gcc", {("-mcpu=" + cpu).str()}, std::move(features)};
}

constexpr StringLiteral kFloatAbiFlag = "-mfloat-abi=";

Toolchain cortexM(StringRef core, StringRef fpu, std::vector<StringRef> floatAbis) {
  std::vector<std::string> flags{core.str(), "-mthumb"};
  if (!fpu.empty())
    flags.push_back(("-mfpu=" + fpu).str());
  flags.push_back((kFloatAbiFlag + floatAbis.front()).str());
  return {"arm", "arm-none-eabi-gcc", flags, {}, /*bareMetal=*/true, std::move(floatAbis)};
}

constexpr VectorUnit avx2(DotProduct dot) {
  return {.kernels = "avx2",
          .lanes = 8,
          .registers = 16,
          .dot = dot,
          .hasShuffles = true,
          .multipliesHalfwords = true};
}

constexpr VectorUnit avx512(DotProduct dot) {
  return {.kernels = "avx512",
          .lanes = 16,
          .registers = 32,
          .dot = dot,
          .hasShuffles = true,
          .looksUpInRegisters = true,
          .multipliesHalfwords = true};
}

constexpr VectorUnit neon(DotProduct dot) {
  return {.kernels = "neon",
          .lanes = 4,
          .registers = 32,
          .dot = dot,
          .hasShuffles = true,
          .multipliesByLane = true,
          .multipliesHalfwords = true};
}

constexpr DotProduct kOneProduct{1, 8, 0, false};
constexpr VectorUnit kThumb1{"serial", 1, 8, kOneProduct, SerialTiles{3, 3, 3, 3, 2, 2}};
constexpr VectorUnit kThumb2{"serial", 1, 12, kOneProduct, SerialTiles{6, 4, 6, 1, 1, 1}};
constexpr VectorUnit kRiscV{"serial", 1, 26, kOneProduct, SerialTiles{16, 4, 8, 1, 1, 2}};
constexpr VectorUnit kDsp{"armv7em", 1, 12, {4, 8, 3, false, false}, SerialTiles{4, 4, 6, 3, 3, 2}};
constexpr VectorUnit kHelium{
    "helium", 4, 8, {16, 8, 0, false, false}, SerialTiles{4, 1, 4, 1, 0, 8}};

/// With no cache, every byte is as near as any other.
constexpr MemorySystem kUncached{kKiB * kKiB * kKiB, kKiB * kKiB * kKiB, 2};

Target microcontroller(StringRef cpu, const VectorUnit &unit, Toolchain toolchain,
                       const MemorySystem &memory = kUncached) {
  return {.cpu = cpu.str(),
          .vector = unit,
          .memory = memory,
          .toolchain = std::move(toolchain),
          .fastMemory = {.slowName = "flash", .takesWeights = true},
          .parallel = false};
}

std::vector<Target> knownCpus() {
  std::vector<StringRef> anyAbi{"hard", "softfp", "soft"};
  std::vector<std::string> v3{"avx2", "fma", "bmi", "bmi2"};
  std::vector<std::string> v4 = v3;
  llvm::append_values(v4, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd");
  return {
      {.cpu = "generic",
       .vector = {"portable", 1, 32, {1, 8, 0, false}},
       .memory = {32 * kKiB, 256 * kKiB, 8}},
      {.cpu = "x86-64-v3",
       .vector = avx2({.group = 2,
                       .weightBits = 16,
                       .scratchRegisters = 1,
                       .prefersUnsigned = true,
                       .hasShortSums = true}),
       .memory = {32 * kKiB, 512 * kKiB, 12},
       .toolchain = x86("x86-64-v3", v3),
       .winograd = true},
      {.cpu = "x86-64-v3-vnni",
       .vector = avx2({4, 8, 0, true}),
       .memory = {32 * kKiB, 1024 * kKiB, 12},
       .toolchain = x86("x86-64-v3", v3, {"avxvnni"}),
       .winograd = true},
      {.cpu = "x86-64-v4",
       .vector = avx512({2, 16, 1, true}),
       .memory = {32 * kKiB, 1024 * kKiB, 12},
       .toolchain = x86("x86-64-v4", v4),
       .winograd = true},
      {.cpu = "x86-64-v4-vnni",
       .vector = avx512({4, 8, 0, true}),
       .memory = {48 * kKiB, 1024 * kKiB, 12},
       .toolchain = x86("x86-64-v4", v4, {"avx512vnni", "avx512vbmi"}),
       .winograd = true},
      {.cpu = "cortex-a53",
       .vector = neon({2, 8, 6, false, /*servesDepthwise=*/false, /*pairsSteps=*/true}),
       .memory = {32 * kKiB, 512 * kKiB, 2},
       .costs = {.multipliesPerCycle = 1,
                 .loadsPerCycle = 1,
                 .multiplyLatency = 10,
                 .issuesInOrder = true,
                 .tileOverhead = 32,
                 .cyclesPerAccumulator = 4},
       .toolchain = aarch64("cortex-a53", {"asimd"}),
       .winograd = true},
      {.cpu = "cortex-a76",
       .vector = neon({4, 8, 0, false}),
       .memory = {64 * kKiB, 256 * kKiB, 4},
       .toolchain = aarch64("cortex-a76", {"asimd", "asimddp"}),
       .winograd = true},
      microcontroller("cortex-m0plus", kThumb1, cortexM("-mcpu=cortex-m0plus", "", {"soft"})),
      microcontroller("cortex-m3", kThumb2, cortexM("-mcpu=cortex-m3", "", {"soft"})),
      microcontroller("cortex-m4", kDsp, cortexM("-mcpu=cortex-m4", "fpv4-sp-d16", anyAbi)),
      microcontroller("cortex-m33", kDsp, cortexM("-mcpu=cortex-m33", "fpv5-sp-d16", anyAbi)),
      microcontroller("cortex-m7", kDsp, cortexM("-mcpu=cortex-m7", "fpv5-sp-d16", anyAbi),
                      {16 * kKiB, 16 * kKiB, 2}),
      // Helium's registers are the floating-point unit's, which `soft` does without.
      microcontroller("cortex-m55", kHelium, cortexM("-mcpu=cortex-m55", "", {"hard", "softfp"})),
      // GCC knows this core by name only from version 13.
      microcontroller("cortex-m85", kHelium,
                      cortexM("-march=armv8.1-m.main+mve.fp", "", {"hard", "softfp"})),
      microcontroller("rv32imc", kRiscV,
                      {.architecture = "riscv",
                       .crossCompiler = "riscv64-unknown-elf-gcc",
                       .flags = {"-march=rv32imc", "-mabi=ilp32"},
                       .bareMetal = true}),
      {.cpu = "c7x",
       .vector = {.kernels = "c7x",
                  .lanes = 8,
                  .registers = 16,
                  .dot = kOneProduct,
                  .hasNarrowLanes = true,
                  .looksUpInRegisters = true,
                  .divides = false,
                  .streamEngines = 2},
       .memory = {32 * kKiB, 1280 * kKiB, 8},
       .fastMemory = {.mostBytes = 1280 * kKiB,
                      .lineBytes = 128,
                      .largestBlock = 32768,
                      .mostBlocks = 65535,
                      .attribute = "l2-sram-size",
                      .name = "L2",
                      .slowName = "DDR"},
       .platform = {.header = "c7x/ferrule_firmware.h",
                    .moduleFormat = ModuleFormat::Dload,
                    .hasHost = false,
                    .needsCxx = true,
                    .hintsTripCounts = true,
                    .checksLayers = true,
                    .hasLayerLibrary = true,
                    .countsWork = true},
       .parallel = false,
       .blocksForCache = false,
       .fixedPoint = true,
       .counterBits = 32},
  };
}

/// The last known CPU whose every feature this machine has; the list runs from least to most.
std::string hostCpu(ArrayRef<Target> cpus) {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  features["asimd"] = features.lookup("neon");
  features["asimddp"] = features.lookup("dotprod");
  auto runsHere = [&](const Target &cpu) {
    return cpu.hasOperatingSystem() &&
           llvm::all_of(cpu.toolchain.requiredFeatures,
                        [&](const std::string &feature) { return features.lookup(feature); });
  };
  return llvm::find_if(llvm::reverse(cpus), runsHere)->cpu;
}

struct Switch {
  StringLiteral name;
  bool Target::*field;
};
constexpr Switch kSwitches[] = {{"parallel", &Target::parallel},
                                {"winograd", &Target::winograd},
                                {"quantize-activations", &Target::quantizesActivations},
                                {"mmalib", &Target::offloadsLayers},
                                {"profile-layers", &Target::profileLayers},
                                {"skip-runtime-checks", &Target::skipRuntimeChecks},
                                {"packed-api", &Target::packedApi}};

/// Attributes of TI's compiler that change nothing on a CPU target.
constexpr StringLiteral kInertAttributes[] = {
    "mattr",        "tidl-kernels",   "tidl-runtime",
    "l2-sram-size", "l1d-cache-size", "constants-byte-alignment",
    "vector-width", "debug-alloc",    "use-cpp-api"};

llvm::Error unknown(StringRef what, StringRef word, ArrayRef<StringRef> choices) {
  StringRef nearest = *llvm::min_element(choices, [&](StringRef a, StringRef b) {
    return word.edit_distance(a) < word.edit_distance(b);
  });
  return llvm::createStringError("unknown " + what + " '" + word + "'; did you mean '" + nearest +
                                 "'? The choices are " + llvm::join(choices, ", "));
}

llvm::Error setFastMemory(Target &target, StringRef name, StringRef value) {
  int64_t bytes = 0;
  if (value.getAsInteger(0, bytes) || bytes < 0 || bytes > target.fastMemory.mostBytes)
    return llvm::createStringError("-" + name + " takes a number of bytes from 0 to " +
                                   Twine(target.fastMemory.mostBytes) + ", not '" + value + "'");
  target.fastMemory.bytes = bytes;
  return llvm::Error::success();
}

llvm::Error setFloatAbi(Target &target, StringRef value) {
  Toolchain &toolchain = target.toolchain;
  if (toolchain.floatAbis.empty())
    return llvm::createStringError("-mfloat-abi does not apply to -mcpu=" + target.cpu);
  if (!llvm::is_contained(toolchain.floatAbis, value))
    return llvm::createStringError("-mfloat-abi for -mcpu=" + target.cpu + " takes " +
                                   llvm::join(toolchain.floatAbis, " or ") + ", not '" + value +
                                   "'");
  toolchain.statedFloatAbi = value;
  toolchain.flags.back() = (kFloatAbiFlag + value).str();
  return llvm::Error::success();
}

StringRef spell(Rounding rounding) {
  return rounding == Rounding::Tflite ? "tflite" : "nearest-even";
}

llvm::Error setRounding(Target &target, StringRef value) {
  for (Rounding rounding : {Rounding::NearestEven, Rounding::Tflite}) {
    if (value == spell(rounding)) {
      target.rounding = rounding;
      return llvm::Error::success();
    }
  }
  return unknown("rounding", value, {spell(Rounding::NearestEven), spell(Rounding::Tflite)});
}

/// `-avoid=` lists points, and `-board=` names a report that does.
llvm::Error avoidPoints(Target &target, StringRef name, StringRef value) {
  if (!target.platform.hasLayerLibrary)
    return llvm::createStringError("-" + name + " does not apply to -mcpu=" + target.cpu);
  std::vector<std::string> points;
  if (name == "avoid") {
    for (StringRef word : llvm::split(value, ','))
      points.push_back(word.str());
  } else if (llvm::Error error = readFailedPoints(value).moveInto(points)) {
    return error;
  }
  for (const std::string &word : points) {
    std::optional<OpenPoint> point = openPointNamed(word);
    if (!point)
      return unknown("point to avoid", word, openPointNames());
    target.avoided.insert(*point);
  }
  return llvm::Error::success();
}

/// A library takes its operands from fast memory. Loops use it only if the user gives a budget.
int64_t defaultFastMemory(const Target &target) {
  bool isUsed = target.offloadsLayers && !target.avoided.contains(OpenPoint::L2);
  return isUsed ? target.fastMemory.mostBytes : 0;
}

/// Settles what follows from several attributes.
void deriveCapabilities(Target &target) {
  if (target.avoided.contains(OpenPoint::VectorCode))
    target.vector.hasNarrowLanes = false;
  if (!target.vector.hasNarrowLanes || target.avoided.contains(OpenPoint::StreamingEngine))
    target.vector.streamEngines = 0;
  target.blocksForCache &= target.fastMemory.bytes == 0;
  const Toolchain &toolchain = target.toolchain;
  bool lacksFloatUnit = toolchain.bareMetal && (toolchain.floatAbis.empty() ||
                                                toolchain.flags.back() == "-mfloat-abi=soft");
  if (target.rounding == Rounding::Unstated && lacksFloatUnit)
    target.rounding = Rounding::Tflite;
  if (target.rounding != Rounding::Unstated)
    target.fixedPoint = target.rounding == Rounding::Tflite;
}

llvm::Error applyAttribute(Target &target, StringRef name, StringRef value) {
  if (name == "mfloat-abi")
    return setFloatAbi(target, value);
  if (name == "rounding")
    return setRounding(target, value);
  if (name == "avoid" || name == "board")
    return avoidPoints(target, name, value);
  if (name == FastMemory().attribute || name == target.fastMemory.attribute)
    return setFastMemory(target, name, value);
  if (name == "mcpu" || llvm::is_contained(kInertAttributes, name))
    return llvm::Error::success();
  const Switch *option = llvm::find_if(kSwitches, [&](const Switch &s) { return s.name == name; });
  if (option == std::end(kSwitches)) {
    SmallVector<StringRef> names{"mcpu",  "mfloat-abi", "rounding",
                                 "avoid", "board",      FastMemory().attribute};
    llvm::append_range(names, llvm::map_range(kSwitches, [](const Switch &s) { return s.name; }));
    llvm::append_range(names, kInertAttributes);
    return unknown("target attribute", name, names);
  }
  bool isOn = llvm::is_contained({"", "1", "true"}, value);
  if (!isOn && value != "0" && value != "false")
    return llvm::createStringError("-" + name + " takes 0 or 1, not '" + value + "'");
  // TVM FFI loads a shared library, which takes an operating system.
  if ((option->field == &Target::offloadsLayers && !target.platform.hasLayerLibrary) ||
      (option->field == &Target::packedApi && !target.hasOperatingSystem()))
    return isOn
               ? llvm::createStringError("-" + name + "=1 is not available for -mcpu=" + target.cpu)
               : llvm::Error::success();
  target.*option->field = isOn;
  return llvm::Error::success();
}

} // namespace

llvm::Expected<Target> Target::parse(StringRef text) {
  // A path with a space is quoted, as in a shell.
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver saver(allocator);
  SmallVector<const char *> tokens;
  llvm::cl::TokenizeGNUCommandLine(text, saver, tokens);
  SmallVector<StringRef> words(tokens.begin(), tokens.end());
  SmallVector<StringRef> kinds{"c_static", "c_static_lib"};
  StringRef kind = words.empty() ? "" : words.front();
  if (!llvm::is_contained(kinds, kind))
    return unknown("target kind", kind, kinds);

  std::vector<Target> cpus = knownCpus();
  std::string cpu = "native";
  SmallVector<std::pair<StringRef, StringRef>> attributes;
  for (StringRef word : llvm::drop_begin(words)) {
    if (!word.starts_with("-"))
      return llvm::createStringError("expected -NAME=VALUE in the target, not '" + word + "'");
    auto [name, value] = attributes.emplace_back(word.ltrim('-').split('='));
    if (name == "mcpu")
      cpu = value;
  }
  if (cpu == "native")
    cpu = hostCpu(cpus);
  auto defaults = llvm::find_if(cpus, [&](const Target &known) { return known.cpu == cpu; });
  if (defaults == cpus.end()) {
    SmallVector<StringRef> names{"native"};
    for (const Target &known : cpus)
      names.push_back(known.cpu);
    return unknown("CPU", cpu, names);
  }

  constexpr int64_t kUnstated = -1;
  Target target = *defaults;
  target.fastMemory.bytes = kUnstated;
  for (auto [name, value] : attributes)
    if (llvm::Error error = applyAttribute(target, name, value))
      return std::move(error);
  if (target.fastMemory.bytes == kUnstated || target.avoided.contains(OpenPoint::L2))
    target.fastMemory.bytes = defaultFastMemory(target);
  if (target.offloadsLayers && target.rounding != Rounding::Unstated)
    return llvm::createStringError("-rounding does not apply with -mmalib=1: the accelerator has "
                                   "a rounding of its own");
  target.text = "c_static -mcpu=" + cpu;
  if (!target.toolchain.statedFloatAbi.empty())
    target.text += (" " + kFloatAbiFlag + target.toolchain.statedFloatAbi).str();
  if (target.rounding != Rounding::Unstated)
    target.text += (" -rounding=" + spell(target.rounding)).str();
  deriveCapabilities(target);
  for (const Switch &option : kSwitches)
    if (target.*option.field != *defaults.*option.field)
      target.text += (" -" + option.name + (target.*option.field ? "=1" : "=0")).str();
  if (target.fastMemory.bytes != defaultFastMemory(target))
    target.text +=
        (" -" + target.fastMemory.attribute + "=" + Twine(target.fastMemory.bytes)).str();
  if (!target.avoided.empty())
    target.text += " -avoid=" + llvm::join(llvm::map_range(target.avoided, nameOf), ",");
  return target;
}

bool VectorUnit::gathersInVectors(int64_t stride) const {
  return stride == 1 || (hasNarrowLanes && stride > 0 && stride <= FR_MOST_SHUFFLED_STRIDE);
}

bool VectorUnit::scattersInVectors(int64_t stride) const {
  return gathersInVectors(stride) && llvm::isPowerOf2_64(stride);
}

std::vector<Target> Target::all() {
  std::vector<Target> targets = knownCpus();
  for (Target &target : targets) {
    target.text = "c_static -mcpu=" + target.cpu;
    deriveCapabilities(target);
  }
  return targets;
}

Target Target::of(Operation *op) {
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  if (StringAttr text = mark::kTarget.of(module)) {
    llvm::Expected<Target> target = parse(text);
    if (target)
      return *target;
    module->emitError(llvm::toString(target.takeError()));
  }
  return llvm::cantFail(parse("c_static -mcpu=generic"));
}

bool Target::isBound(ModuleOp module) { return mark::kTarget.isOn(module); }

void Target::bindTo(ModuleOp module) const {
  mark::kTarget.set(module, StringAttr::get(module.getContext(), text));
}

} // namespace ferrule
