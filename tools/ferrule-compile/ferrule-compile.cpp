// `ferrule compile` with no Python: it writes all of the output folder but lib0.out.
#include "Arguments.h"
#include "Depfile.h"
#include "GuardedStaging.h"

#include "driver/Budget.h"
#include "driver/Environment.h"
#include "driver/InspectionSetup.h"
#include "driver/Summary.h"
#include "driver/Terminal.h"

#include "llvm/Support/FormatVariadic.h"

#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <sysexits.h>
#include <unistd.h>

using namespace ferrule;
using llvm::createStringError;
using llvm::Error;
using llvm::errs;
using llvm::StringRef;

namespace {

constexpr int kUserError = 1, kWrongUsage = 2;

using Clock = std::chrono::steady_clock;
const Clock::time_point kStart = Clock::now();

double elapsedSeconds() { return std::chrono::duration<double>(Clock::now() - kStart).count(); }

int report(const llvm::Twine &message, int status) {
  errs() << "ferrule-compile: " << (status == EX_SOFTWARE ? "internal error: " : "error: ")
         << message << "\n";
  return status;
}

int print(StringRef text) {
  llvm::outs() << text;
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  llvm::outs().clear_error();
  if (error == std::errc::broken_pipe)
    return 128 + SIGPIPE;
  return error ? report("standard output: cannot be written: " + error.message(), kUserError) : 0;
}

Error checkModelFile(const std::string &path) {
  if (std::ifstream file(path); !file || (file.peek(), file.bad()))
    return createStringError(path + ": " + strerror(errno));
  if (StringRef(path).ends_with(".pt2"))
    return createStringError(path + ": reading a PyTorch program needs Python; use `ferrule "
                                    "compile`, or export the model to ONNX");
  return Error::success();
}

Error setUpInspection(CompileCommand &command, const Target &target) {
  InspectionOptions &inspection = command.request.inspection;
  std::vector<std::string> steps{"import"};
  llvm::append_range(steps, pipelineSteps(target, command.request.pipeline));
  inspection.logged = logCategories();
  for (const std::string &warning : logWarnings(steps))
    errs() << warning << "\n";
  if (Error error = checkDumpedSteps(inspection.dumpedSteps, steps))
    return error;
  if (inspection.dumpedSteps.empty() && inspection.dumpFolder.empty())
    return Error::success();
  if (inspection.dumpedSteps.empty())
    inspection.dumpedSteps = {"all"};
  return prepareDumpFolder(inspection.dumpFolder, *command.output).moveInto(inspection.dumpFolder);
}

/// Checks the options, and fills in the rest of `command.request` from them.
Error completeRequest(CompileCommand &command) {
  CompileRequest &request = command.request;
  if (Error error = command.preprocessing.applyTo(request.pipeline))
    return error;
  request.folder.embedWeights |= !request.folder.weightsSection.empty();
  llvm::Expected<Target> target = Target::parse(request.target);
  if (!target)
    return target.takeError();
  if (Error error = chooseDspMode(command.dspMode, target->cpu).moveInto(request.dspMode))
    return error;
  if (Error error = command.maxFlash ? checkHasFlash(request.dspMode) : Error::success())
    return error;
  for (const std::string &path : request.paths())
    if (Error error = checkModelFile(path))
      return error;
  if (logsDriver())
    request.pipeline.onStep = [](StringRef step) {
      errs() << llvm::formatv("ferrule: [{0,6:f0} ms] {1}\n", 1e3 * elapsedSeconds(),
                              describeStep(step));
    };
  return setUpInspection(command, *target);
}

Error checkBudgets(const CompileCommand &command, StringRef manifest) {
  StringRef label = command.request.label;
  if (Error error = command.request.pipeline.maxArena
                        ? checkArena(manifest, *command.request.pipeline.maxArena, label)
                        : Error::success())
    return error;
  if (!command.maxFlash)
    return Error::success();
  if (Error error = checkFlash(manifest, *command.maxFlash, label))
    return error;
  errs() << label << ": only the weights were held to --max-flash; `ferrule compile` also builds "
         << "and measures the code\n";
  return Error::success();
}

/// `result` tells a bug from a user's error, and on success holds the manifest.
Error writeFolder(Arguments &arguments, CompileResult &result) {
  CompileCommand &command = arguments.command;
  GuardedStaging staging;
  if (!arguments.pythonOption.empty())
    return createStringError(arguments.pythonOption + " needs Python; use `ferrule compile`");
  if (Error error = completeRequest(command))
    return error;
  if (!arguments.depfile.empty() &&
      isInside(resolvePath(arguments.depfile), resolvePath(*command.output)))
    return createStringError(
        "--depfile must lie outside the output folder, which is replaced whole");
  if (Error error = staging.create(*command.output))
    return error;
  command.request.destination = staging->path();
  result = compile(command.request);
  if (result.outcome == CompileResult::Outcome::WriteError)
    return staging->cannotWrite(result.message());
  if (result.outcome != CompileResult::Outcome::Success)
    return createStringError(result.message());
  for (const std::string &warning : result.warnings)
    errs() << warning << "\n";
  if (Error error = checkBudgets(command, result.manifest))
    return error;
  if (!arguments.depfile.empty())
    if (Error error = writeDepfile(arguments.depfile, command.request, *command.output))
      return error;
  return staging.publish();
}

int run(llvm::ArrayRef<StringRef> words) {
  llvm::Expected<Arguments> arguments = parseArguments(words);
  if (!arguments) {
    errs() << kUsage;
    return report(toString(arguments.takeError()), kWrongUsage);
  }
  if (!arguments->answer.empty())
    return print(arguments->answer);
  CompileResult result;
  if (Error error = writeFolder(*arguments, result))
    return report(toString(std::move(error)),
                  result.outcome == CompileResult::Outcome::CompilerBug ? EX_SOFTWARE : kUserError);
  const CompileCommand &command = arguments->command;
  if (command.isQuiet)
    return 0;
  std::string heading = llvm::formatv("Compiled {0} to {1} in {2:f1} s", command.request.label,
                                      *command.output, elapsedSeconds());
  return print(
      printable(heading) + "\n" +
      summarise(result.manifest, command.isVerbose, "`ferrule compile` builds and measures it") +
      "\n");
}

} // namespace

int main(int argc, char **argv) {
  // A failed write is then an error that can be reported and cleaned up after.
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  // A file of ours must not take the number of a closed stream. Writing to these still fails.
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
  int status = 0;
  try {
    status = run(std::vector<StringRef>(argv + 1, argv + argc));
  } catch (const std::bad_alloc &) {
    status = report("out of memory", kUserError);
  } catch (const std::system_error &error) {
    status = report(error.what(), kUserError);
  }
  // A log that could not be written is no failure, but LLVM would abort over it at exit.
  errs().clear_error();
  return status;
}
