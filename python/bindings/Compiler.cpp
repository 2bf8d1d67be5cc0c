#include "Compiler.h"

#include "Conversions.h"
#include "ForkDelay.h"

#include "driver/Compile.h"
#include "driver/CrashGuard.h"
#include "driver/EntryPoints.h"
#include "editing/EditableModule.h"
#include "emit/WeightsFile.h"

#include "llvm/ADT/ScopeExit.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace ferrule {
namespace {

[[noreturn]] void raiseFailure(const CompileResult &result) {
  if (result.outcome == CompileResult::Outcome::CompilerBug)
    raiseError("InternalError", result.message());
  raiseError(result.outcome == CompileResult::Outcome::WriteError ? "FolderError" : "CompileError",
             result.message());
}

/// Calls `function(step, ir)`. Whatever it keeps of the IR is stale afterwards.
bool lend(const nb::handle &function, llvm::StringRef step, mlir::ModuleOp module) {
  const UnguardedScope unguarded;
  const ForkDelay::Python python;
  nb::object ir = nb::cast(std::make_unique<EditableModule>(module));
  llvm::scope_exit takeBack([&] { nb::cast<EditableModule &>(ir).release(); });
  return !function(step.str(), ir).is(nb::bool_(false));
}

/// An exception from a user's pass waits in `raised`, since it must not unwind MLIR's pass manager.
void addHooks(PipelineOptions &pipeline, const nb::dict &hooks, std::exception_ptr &raised) {
  for (UserStep &step : pipeline.userSteps)
    step.run = [&raised, run = nb::handle(hooks["run"]), name = step.name](mlir::ModuleOp module) {
      try {
        return mlir::success(lend(run, name, module));
      } catch (...) {
        raised = std::current_exception();
        return mlir::failure();
      }
    };
  if (hooks.contains("admits"))
    pipeline.admitsStep = std::bind_front(lend, nb::handle(hooks["admits"]));
  if (hooks.contains("done"))
    pipeline.onStepDone = std::bind_front(lend, nb::handle(hooks["done"]));
}

/// An entry point's name, its path, its bytes, its label, and whether the bytes are MLIR's text.
/// The only model of a folder has no name.
using GivenModel = std::tuple<std::optional<std::string>, nb::bytes, nb::bytes, nb::bytes, bool>;

/// Paths and labels are bytes, since a file's name need not be UTF-8. Returns the text of the
/// manifest, and the warnings.
nb::tuple compileModel(const std::vector<GivenModel> &models, const Target &target,
                       const std::vector<std::string> &shapes, const PipelineOptions &pipeline,
                       const FolderOptions &folder, const nb::bytes &destination,
                       const nb::callable &onStep, const InspectionOptions &inspection,
                       const nb::dict &hooks, const std::string &dspMode) {
  CompileRequest request{
      "", "", "", target.text, shapes, pipeline, folder, view(destination).str(), inspection};
  request.dspMode = dspMode;
  for (const auto &[name, path, bytes, label, isText] : models) {
    request.path = view(path);
    request.bytes = view(bytes);
    request.label = view(label);
    request.isText = isText;
    if (name)
      request.entries.push_back({*name, request.path, request.label, request.bytes, isText});
  }
  std::exception_ptr raised;
  addHooks(request.pipeline, hooks, raised);
  // Calling into Python between steps is also what lets Ctrl-C stop a compile.
  request.pipeline.onStep = [&](llvm::StringRef step) {
    const UnguardedScope unguarded;
    const ForkDelay::Python python;
    onStep(describeStep(step));
  };
  CompileResult result;
  {
    const ForkDelay::Native native;
    result = compile(request);
  }
  // A log that could not be written is no failure, but LLVM would abort over it at exit.
  llvm::errs().clear_error();
  if (raised)
    std::rethrow_exception(raised);
  if (result.outcome != CompileResult::Outcome::Success)
    raiseFailure(result);
  return nb::make_tuple(result.manifest, toTexts(result.warnings));
}

nb::bytes weightsSource(const std::string &prefix, const nb::bytes &weights) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  printWeightsSource(stream, view(weights), {prefix});
  return nb::bytes(text.data(), text.size());
}

} // namespace

void bindCompiler(nb::module_ &module) {
  ForkDelay::install();
  nb::class_<Target>(module, "Target")
      .def("__init__",
           [](Target *self, const std::string &text) {
             new (self) Target(orRaise("CompileError", Target::parse(text)));
           })
      .def_static("all", Target::all)
      .def_ro("text", &Target::text)
      .def_ro("cpu", &Target::cpu)
      .def_prop_ro("architecture", [](const Target &self) { return self.toolchain.architecture; })
      .def_prop_ro("lanes", [](const Target &self) { return self.vector.lanes; })
      .def_prop_ro("cross_compiler",
                   [](const Target &self) { return self.toolchain.crossCompiler; })
      .def_prop_ro("bare_metal", [](const Target &self) { return self.toolchain.bareMetal; })
      .def_prop_ro("cpu_features",
                   [](const Target &self) { return self.toolchain.requiredFeatures; })
      .def_prop_ro("keeps_tflite_rounding", &Target::keepsTfliteRounding)
      .def_ro("fixed_point", &Target::fixedPoint)
      .def_prop_ro("c_flags", cFlags);

  nb::class_<PipelineOptions>(module, "PipelineOptions")
      .def(nb::init<>())
      .def_rw("input_type", &PipelineOptions::inputType)
      .def_rw("input_layout", &PipelineOptions::inputLayout)
      .def_rw("mean", &PipelineOptions::mean)
      .def_rw("std", &PipelineOptions::std)
      .def_rw("outputs", &PipelineOptions::outputs)
      .def_rw("state", &PipelineOptions::state)
      .def_rw("optimize", &PipelineOptions::optimize)
      .def_rw("max_arena", &PipelineOptions::maxArena)
      .def_rw("constants", &PipelineOptions::constants)
      .def_rw("integer_io", &PipelineOptions::integerIo)
      .def_rw("inputs_in_arena", &PipelineOptions::inputsInArena)
      .def_rw("require_integer", &PipelineOptions::requireInteger)
      .def_rw("expose_layers", &PipelineOptions::exposeLayers)
      .def_rw("reference_after", &PipelineOptions::referenceAfter)
      .def_rw("pass_options", &PipelineOptions::passOptions)
      .def("add_user_step",
           [](PipelineOptions &self, const std::string &name, const std::string &anchor,
              bool isBefore) { self.userSteps.push_back({name, anchor, isBefore}); })
      .def_rw("disabled_steps", &PipelineOptions::disabledSteps)
      .def_rw("disabled_kernels", &PipelineOptions::disabledKernels);

  nb::class_<FolderOptions>(module, "FolderOptions")
      .def(nb::init<std::string, bool, std::string>());

  nb::class_<InspectionOptions>(module, "InspectionOptions")
      .def("__init__", [](InspectionOptions *self, const nb::bytes &dumpFolder,
                          const std::vector<std::string> &dumpedSteps,
                          const std::vector<std::string> &logged, bool timesSteps) {
        new (self) InspectionOptions{view(dumpFolder).str(), dumpedSteps, logged, timesSteps};
      });

  module.def("compile", compileModel);
  module.def("parse_entry_point", [](const nb::bytes &word) {
    EntryPoint entry = parseEntryPoint(view(word));
    return nb::make_tuple(entry.name, toBytes(entry.path));
  });
  module.def("values_for", [](const std::string &entry, const std::vector<std::string> &names,
                              const std::vector<std::string> &values) {
    return valuesFor(entry, names, values);
  });
  module.def("pipeline_steps", pipelineSteps);
  module.def("weights_source", weightsSource);
}

} // namespace ferrule
