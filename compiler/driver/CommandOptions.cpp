#include "driver/CommandOptions.h"

#include "llvm/ADT/StringExtras.h"

namespace ferrule {
namespace {

using Arity = CommandOption::Arity;

void assign(bool &field, llvm::StringRef) { field = true; }
void assign(std::string &field, llvm::StringRef value) { field = value; }
void assign(std::optional<std::string> &field, llvm::StringRef value) { field = value.str(); }
void assign(std::vector<std::string> &field, llvm::StringRef value) { field.emplace_back(value); }

/// The member that a path of member pointers leads to.
template <typename... Members> auto &memberOf(CompileCommand &command, Members... members) {
  return (command.*....*members);
}

template <typename... Members> CommandOption::Apply sets(Members... members) {
  return [=](CompileCommand &command, llvm::StringRef value) {
    assign(memberOf(command, members...), value);
    return llvm::Error::success();
  };
}

template <typename Member> CommandOption::Apply setsPipeline(Member member) {
  return sets(&CompileCommand::request, &CompileRequest::pipeline, member);
}

template <typename Member> CommandOption::Apply setsFolder(Member member) {
  return sets(&CompileCommand::request, &CompileRequest::folder, member);
}

template <typename Member> CommandOption::Apply setsInspection(Member member) {
  return sets(&CompileCommand::request, &CompileRequest::inspection, member);
}

CommandOption::Apply addsNames(std::vector<std::string> PipelineOptions::*member) {
  return [=](CompileCommand &command, llvm::StringRef value) {
    llvm::append_range(command.request.pipeline.*member, splitNames({value.str()}));
    return llvm::Error::success();
  };
}

CommandOption::Apply setsSize(std::optional<int64_t> CompileCommand::*member) {
  return [=](CompileCommand &command, llvm::StringRef value) {
    return parseSize(value).moveInto(command.*member);
  };
}

llvm::Error setMaxArena(CompileCommand &command, llvm::StringRef value) {
  return parseSize(value).moveInto(command.request.pipeline.maxArena);
}

CommandOption channelOption(const char *name, std::vector<double> Preprocessing::*member,
                            const std::string &example) {
  return {name, Arity::Many, "V[,V...]",
          "one value, or one for each channel, in the input's own units, as " + example,
          [=](CompileCommand &command, llvm::StringRef value) {
            std::vector<double> numbers;
            llvm::Error error = parseNumbers(value).moveInto(numbers);
            llvm::append_range(command.preprocessing.*member, numbers);
            return error;
          }};
}

llvm::Error setDumpedSteps(CompileCommand &command, llvm::StringRef value) {
  std::vector<std::string> &steps = command.request.inspection.dumpedSteps;
  steps = splitNames({value.str()});
  if (steps.empty())
    steps.emplace_back("all");
  return llvm::Error::success();
}

std::string targetHelp() {
  std::string cpus = "native";
  for (const Target &target : Target::all())
    cpus += ", " + target.cpu;
  return "default: '" + kDefaultTarget.str() + "'. -mcpu= is one of " + cpus +
         "; add -mmalib=1 for the C7x's matrix unit, -profile-layers=1 to time each layer, or "
         "-skip-runtime-checks=1 to trust the caller's arguments";
}

std::vector<CommandOption> generalOptions() {
  return {{"output",
           Arity::One,
           "DIR",
           "the output folder: new, empty, or an earlier output",
           sets(&CompileCommand::output),
           "",
           {},
           "o"},
          {"name", Arity::One, "PREFIX", "starts every C symbol (default: model)",
           setsFolder(&FolderOptions::prefix)},
          {"quiet",
           Arity::Switch,
           "",
           "print nothing but errors",
           sets(&CompileCommand::isQuiet),
           "",
           {},
           "q"},
          {"verbose",
           Arity::Switch,
           "",
           "list every layer",
           sets(&CompileCommand::isVerbose),
           "",
           {},
           "v"}};
}

std::vector<CommandOption> codeOptions() {
  return {
      {"target", Arity::One, "T", targetHelp(),
       sets(&CompileCommand::request, &CompileRequest::target)},
      {"optimize",
       Arity::One,
       "",
       "what to favour (default: speed)",
       setsPipeline(&PipelineOptions::optimize),
       "",
       {kOptimizeSpeed.str(), kOptimizeRam.str(), kOptimizeFlash.str()}},
      {"max-arena", Arity::One, "SIZE",
       "take the fastest schedule whose arena fits in SIZE bytes (or K, M or G), or else fail and "
       "name the tensors that form its peak",
       setMaxArena},
      {"inputs-in-arena", Arity::Switch, "",
       "give each input a place in the arena, for you to write it to; lib0.h has the offsets",
       setsPipeline(&PipelineOptions::inputsInArena)},
      {"dsp-mode",
       Arity::One,
       "",
       "for -mcpu=c7x: build for this machine, with an emulated firmware (the default), or for a "
       "board, with the compiler in TI_CGT_C7000_PATH",
       sets(&CompileCommand::dspMode),
       "",
       {kEmulatedMode.str(), kBoardMode.str()}},
      {"shape", Arity::Repeated, "NAME=SHAPE",
       "an input's shape, as x=1x3x224x224, or its bounds, as x=1..4x3x32..64x64, or one "
       "dimension, "
       "as batch=1; repeat it for each",
       sets(&CompileCommand::request, &CompileRequest::shapes), "shapes"},
      {"const", Arity::Repeated, "NAME=VALUE",
       "fix an input's value, as sr=16000 or scales=0.667,1,0.8; it is then no longer an input",
       setsPipeline(&PipelineOptions::constants), "constants"},
      {"outputs", Arity::Many, "NAME",
       "return these tensors instead of the model's outputs, and drop all that follows them",
       setsPipeline(&PipelineOptions::outputs)},
      {"state", Arity::Repeated, "IN=OUT",
       "keep the input IN from run to run in a state block, and update it in place to the tensor "
       "OUT; repeat it for each state",
       setsPipeline(&PipelineOptions::state)},
      {"reference-after", Arity::One, "STEP",
       "stop optimising after STEP (the first is 'import') and finish with plain loops, to find "
       "the step that changes a result",
       setsPipeline(&PipelineOptions::referenceAfter)},
      {"disable-pass", Arity::Repeated, "STEP[,STEP...]",
       "leave these steps out; the name of a pass stands for all its runs",
       addsNames(&PipelineOptions::disabledSteps), "disable_passes"},
      {"disable-kernel", Arity::Repeated, "NAME[,NAME...]",
       "use plain loops instead of these microkernels, such as fr_tile_matmul_f32",
       addsNames(&PipelineOptions::disabledKernels), "disable_kernels"},
      {"passes", Arity::Repeated, "FILE.py",
       "run this Python file, and add the passes of its list `passes` to the pipeline", nullptr}};
}

std::vector<CommandOption> quantisationOptions() {
  return {{"require-integer", Arity::Switch, "", "fail if any layer computes in float",
           setsPipeline(&PipelineOptions::requireInteger)},
          {"integer-io", Arity::Switch, "",
           "take and return integers; lib0.h gives their scales and zero points",
           setsPipeline(&PipelineOptions::integerIo)}};
}

std::vector<CommandOption> preprocessingOptions() {
  return {{"input-type", Arity::One, "", "the type that callers pass",
           sets(&CompileCommand::preprocessing, &Preprocessing::inputType), "", inputTypes()},
          {"input-layout", Arity::One, "", "the layout that they pass",
           sets(&CompileCommand::preprocessing, &Preprocessing::inputLayout), "", inputLayouts()},
          channelOption("mean", &Preprocessing::mean, "123.675,116.28,103.53"),
          channelOption("std", &Preprocessing::std, "58.395,57.12,57.375")};
}

std::vector<CommandOption> memoryOptions() {
  return {{"embed-weights", Arity::Switch, "",
           "also write the weights as constant data (lib1.c), for a target with no file system",
           setsFolder(&FolderOptions::embedWeights)},
          {"weights-section", Arity::One, "NAME", "embed the weights, in this linker section",
           setsFolder(&FolderOptions::weightsSection)},
          {"max-flash", Arity::One, "SIZE",
           "fail if the code and weights need more; ferrule-compile builds no code, and counts "
           "only the weights",
           setsSize(&CompileCommand::maxFlash)}};
}

std::vector<CommandOption> debuggingOptions() {
  return {{"dump-ir", Arity::Optional, "STEP[,STEP...]",
           "write the IR after each step, or after these, with what each changed", setDumpedSteps},
          {"dump-dir", Arity::One, "FOLDER", "where to (default: DIR.ir)",
           setsInspection(&InspectionOptions::dumpFolder)},
          {"time-passes", Arity::Switch, "", "print each step's time",
           setsInspection(&InspectionOptions::timesSteps)}};
}

} // namespace

std::vector<OptionGroup> compileOptions() {
  return {{"", "", false, generalOptions()},
          {"code generation", "", true, codeOptions()},
          {"quantised models", "", true, quantisationOptions()},
          {"input preprocessing",
           "fold (x - mean) / std, and a change of type and layout, into the code", true,
           preprocessingOptions()},
          {"memory", "a SIZE is bytes, or has K, M or G: powers of 1024", false, memoryOptions()},
          {"debugging", "", false, debuggingOptions()}};
}

} // namespace ferrule
