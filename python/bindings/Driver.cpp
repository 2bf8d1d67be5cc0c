#include "Driver.h"

#include "Conversions.h"

#include "driver/Budget.h"
#include "driver/CommandOptions.h"
#include "driver/Environment.h"
#include "driver/InspectionSetup.h"
#include "driver/Staging.h"
#include "driver/Summary.h"
#include "driver/Terminal.h"
#include "emit/Manifest.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace ferrule {
namespace {

using Strings = std::vector<std::string>;
using OptionalString = std::optional<std::string>;

/// argparse takes a `ValueError` for wrong usage.
template <typename T> T orValueError(llvm::Expected<T> value) {
  if (!value)
    throw nb::value_error(llvm::toString(value.takeError()).c_str());
  return std::move(*value);
}

void bindOptionTable(nb::module_ &module) {
  using Arity = CommandOption::Arity;
  nb::enum_<Arity>(module, "Arity")
      .value("SWITCH", Arity::Switch)
      .value("ONE", Arity::One)
      .value("OPTIONAL", Arity::Optional)
      .value("REPEATED", Arity::Repeated)
      .value("MANY", Arity::Many);
  nb::class_<CommandOption>(module, "CommandOption")
      .def_ro("name", &CommandOption::name)
      .def_ro("arity", &CommandOption::arity)
      .def_ro("placeholder", &CommandOption::placeholder)
      .def_ro("help", &CommandOption::help)
      .def_ro("keyword", &CommandOption::keyword)
      .def_ro("choices", &CommandOption::choices)
      .def_ro("letter", &CommandOption::letter);
  nb::class_<OptionGroup>(module, "OptionGroup")
      .def_ro("title", &OptionGroup::title)
      .def_ro("note", &OptionGroup::note)
      .def_ro("shapes_code", &OptionGroup::shapesCode)
      .def_ro("options", &OptionGroup::options);
  module.def("compile_options", compileOptions);
}

void bindOptionValues(nb::module_ &module) {
  module.attr("DEFAULT_TARGET") = kDefaultTarget.str();
  module.attr("DSP_MODES") = nb::make_tuple(kEmulatedMode.str(), kBoardMode.str());
  module.def("parse_size", [](const std::string &text) { return orValueError(parseSize(text)); });
  module.def("parse_numbers",
             [](const std::string &text) { return orValueError(parseNumbers(text)); });
  module.def("split_names", splitNames);
  module.def(
      "preprocessing",
      [](const OptionalString &type, const OptionalString &layout, const std::vector<double> &mean,
         const std::vector<double> &std) {
        PipelineOptions pipeline;
        orRaise("CompileError", Preprocessing{type, layout, mean, std}.applyTo(pipeline));
        return pipeline;
      },
      "type"_a.none(), "layout"_a.none(), "mean"_a, "std"_a);
  module.def(
      "choose_dsp_mode",
      [](const OptionalString &wanted, const std::string &cpu) {
        return orRaise("CompileError", chooseDspMode(wanted, cpu));
      },
      "wanted"_a.none(), "cpu"_a);
  module.def("check_has_flash",
             [](const std::string &mode) { orRaise("CompileError", checkHasFlash(mode)); });
}

void bindInspection(nb::module_ &module) {
  module.def("keeps_temporaries", keepsTemporaries);
  module.def("logs_driver", logsDriver);
  module.def("log_categories", [] { return toTexts(logCategories()); });
  module.def("log_warnings", [](const Strings &steps) { return toTexts(logWarnings(steps)); });
  module.def("check_dumped_steps", [](const Strings &dumped, const Strings &steps) {
    orRaise("CompileError", checkDumpedSteps(dumped, steps));
  });
  module.def("prepare_dump_folder", [](const nb::bytes &folder, const nb::bytes &output) {
    return toBytes(
        orRaise("FolderError", prepareDumpFolder(view(folder).str(), view(output).str())));
  });
}

/// Paths and labels are bytes, since a file's name need not be UTF-8.
void bindFolder(nb::module_ &module) {
  nb::class_<StagedFolder>(module, "StagedFolder")
      .def_static("create",
                  [](const nb::bytes &destination) {
                    return orRaise("FolderError", StagedFolder::create(view(destination)));
                  })
      .def_prop_ro("path", [](const StagedFolder &self) { return toBytes(self.path()); })
      .def_prop_ro("holder", [](const StagedFolder &self) { return toBytes(self.holder.string()); })
      .def("publish", [](StagedFolder &self) { orRaise("FolderError", self.publish()); })
      .def("unlock", &StagedFolder::unlock)
      .def("cannot_write", [](const StagedFolder &self, const nb::bytes &reason) {
        return toText(llvm::toString(self.cannotWrite(view(reason))));
      });

  nb::class_<LibraryFacts>(module, "LibraryFacts")
      .def(nb::init<std::string, std::string, int64_t, std::optional<int64_t>>(), "c_compiler"_a,
           "architecture"_a, "code_bytes"_a, "stack_bytes"_a.none());
  module.def(
      "record_library",
      [](const nb::bytes &folder, const std::string &manifest,
         const std::optional<LibraryFacts> &facts) {
        return orRaise("FolderError", recordLibrary(view(folder), manifest, facts));
      },
      "folder"_a, "manifest"_a, "facts"_a.none());

  for (auto [name, check] : {std::pair("check_arena", &checkArena), {"check_flash", &checkFlash}})
    module.def(name, [check](const std::string &manifest, int64_t limit, const nb::bytes &label) {
      orRaise("BudgetError", check(manifest, limit, view(label)));
    });
}

void bindTerminal(nb::module_ &module) {
  module.def("format_bytes", formatBytes);
  module.def("format_count", formatCount);
  module.def("printable", [](const nb::bytes &text) { return printable(view(text)); });
  module.def("format_table",
             [](std::vector<TableRow> rows, const std::vector<size_t> &right, size_t indent) {
               return formatTable(std::move(rows), right, indent);
             });
  module.def("summarise",
             [](const std::string &manifest, bool isVerbose, const std::string &whyNoLibrary) {
               return summarise(manifest, isVerbose, whyNoLibrary);
             });
}

} // namespace

void bindDriver(nb::module_ &module) {
  bindOptionTable(module);
  bindOptionValues(module);
  bindInspection(module);
  bindFolder(module);
  bindTerminal(module);
}

} // namespace ferrule
