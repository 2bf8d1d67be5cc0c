#include "driver/Staging.h"

#include "driver/Environment.h"
#include "emit/Manifest.h"

#include "llvm/Support/MemoryBuffer.h"

#include <nlohmann/json.hpp>

#include <fcntl.h>
#include <fstream>
#include <set>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using FileNames = std::set<std::string>;

constexpr std::string_view kStagingPrefix = ".ferrule-staging-";
/// The first release locks nothing, so only its age tells that a folder of its own is abandoned.
constexpr std::string_view kLockedPrefix = ".ferrule-staging-locked-";
constexpr time_t kAbandonedSeconds = 24 * 3600;
/// Marks a holder that FERRULE_KEEP_TEMP has asked for.
constexpr std::string_view kKeptMarker = "kept";

[[noreturn]] void throwErrno() { throw std::system_error(errno, std::generic_category()); }

FileNames entriesOf(const fs::path &folder) {
  FileNames names;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    if (std::string name = entry.path().filename(); !name.starts_with(kStagingPrefix))
      names.insert(name);
  return names;
}

/// Reads so little of the manifest that the output of any version can be replaced.
std::optional<FileNames> listedFiles(const fs::path &folder) {
  auto file = llvm::MemoryBuffer::getFile((folder / kManifestFile.str()).string());
  if (!file)
    return std::nullopt;
  try {
    // Unlike `Json`, this type takes a stranger's file of any depth or width in linear time.
    const auto manifest = nlohmann::json::parse((*file)->getBufferStart(), (*file)->getBufferEnd());
    if (manifest.at("generator") != "ferrule")
      return std::nullopt;
    auto names = manifest.at("files").get<FileNames>();
    // The folder's own script builds it, and it must not outlive its sources.
    if (names.contains("build_dload.sh"))
      names.insert(kLibraryFile.str());
    return names;
  } catch (const Json::exception &) {
    return std::nullopt;
  }
}

/// The files in `folder` that an earlier compile wrote.
llvm::Expected<FileNames> ourFiles(const fs::path &folder, const fs::path &shown) {
  if (!fs::exists(folder))
    return FileNames();
  if (!fs::is_directory(folder))
    return llvm::createStringError(shown.string() + ": exists and is not a folder");
  FileNames entries = entriesOf(folder);
  if (entries.empty())
    return entries;
  std::optional<FileNames> listed = listedFiles(folder);
  if (!listed)
    return llvm::createStringError(shown.string() +
                                   ": refusing to overwrite a folder that Ferrule did not write; "
                                   "choose a new or an empty one");
  std::erase_if(entries, [&](const std::string &name) { return !listed->contains(name); });
  return entries;
}

/// False also for the working directory: renaming it would strand the user's shell.
bool canBeRenamed(const fs::path &folder) {
  struct stat own{}, parent{};
  std::error_code noWorkingDirectory;
  return access(folder.parent_path().c_str(), W_OK) == 0 && stat(folder.c_str(), &own) == 0 &&
         stat(folder.parent_path().c_str(), &parent) == 0 && own.st_dev == parent.st_dev &&
         !isInside(fs::current_path(noWorkingDirectory), folder);
}

/// A compile holds a lock on its staging folder, which the system releases however it ends.
void removeAbandoned(const fs::path &parent) {
  std::error_code error, ignored;
  for (fs::directory_iterator entry(parent, error); !error && entry != end(entry);
       entry.increment(error)) {
    const fs::path &folder = entry->path();
    std::string name = folder.filename();
    if (!name.starts_with(kStagingPrefix))
      continue;
    int lock = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0)
      continue;
    struct stat status{};
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 && fstat(lock, &status) == 0 &&
        (name.starts_with(kLockedPrefix) || time(nullptr) - status.st_mtime > kAbandonedSeconds) &&
        !fs::exists(folder / kKeptMarker, ignored))
      fs::remove_all(folder, ignored);
    close(lock);
  }
}

} // namespace

fs::path resolvePath(fs::path path) {
  // `weakly_canonical` leaves a link whose target does not exist yet, and fails on a loop of links.
  while (true) {
    path = fs::weakly_canonical(fs::absolute(path));
    if (!path.has_filename())
      path = path.parent_path();
    if (!fs::is_symlink(path))
      return path;
    path = path.parent_path() / fs::read_symlink(path);
  }
}

bool isInside(const fs::path &path, const fs::path &folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

llvm::Expected<std::unique_ptr<StagedFolder>> StagedFolder::create(llvm::StringRef destination) {
  std::unique_ptr<StagedFolder> staged(new StagedFolder(destination));
  try {
    if (llvm::Error error = staged->prepare())
      return std::move(error);
  } catch (const std::system_error &error) {
    std::error_code ignored;
    fs::remove_all(staged->holder, ignored);
    return staged->cannotWrite(error.code().message());
  }
  return staged;
}

void StagedFolder::unlock() {
  if (lock >= 0)
    close(std::exchange(lock, -1));
}

llvm::Error StagedFolder::prepare() {
  folder = resolvePath(shown);
  if (llvm::Error error = ourFiles(folder, shown).takeError())
    return error;
  fs::create_directories(folder.parent_path());
  canSwap = !fs::exists(folder) || canBeRenamed(folder);
  removeAbandoned(folder.parent_path());
  removeAbandoned(folder);
  makeLockedHolder(canSwap ? folder.parent_path() : folder);
  // The holder is private; this folder gets the permissions that the umask gives.
  fs::create_directory(path());
  if (keepsTemporaries())
    std::ofstream(holder / kKeptMarker).close();
  return llvm::Error::success();
}

void StagedFolder::makeLockedHolder(const fs::path &parent) {
  // Until it is locked, another compile may take the folder for abandoned and remove it.
  do {
    unlock();
    std::string name = (parent / kLockedPrefix).string() + "XXXXXX";
    if (!mkdtemp(name.data()))
      throwErrno();
    holder = name;
    lock = open(holder.c_str(), O_RDONLY | O_CLOEXEC);
    if (lock < 0 && errno != ENOENT)
      throwErrno();
    // Where the file system has no locks, nothing counts as abandoned either.
    flock(lock, LOCK_EX);
  } while (!fs::exists(holder));
}

llvm::Error StagedFolder::publish() {
  try {
    return moveIn();
  } catch (const std::system_error &error) {
    return cannotWrite(error.code().message());
  }
}

llvm::Error StagedFolder::moveIn() {
  fs::path staging = path();
  if (!fs::exists(folder)) {
    fs::rename(staging, folder);
    return llvm::Error::success();
  }
  FileNames old;
  if (llvm::Error error = ourFiles(folder, shown).moveInto(old))
    return error;
  FileNames fresh = entriesOf(staging), present = entriesOf(folder);
  for (const std::string &name : fresh)
    if (present.contains(name) && !old.contains(name))
      return llvm::createStringError((shown / name).string() +
                                     ": refusing to overwrite a file that is not ours");

  fs::permissions(staging, fs::status(folder).permissions());
  if (canSwap && present == old &&
      renameat2(AT_FDCWD, staging.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0)
    return llvm::Error::success();
  // The folder itself must stay, so each file is replaced whole. Should this be cut short, the
  // fingerprint in the weights still keeps new code from running on old weights.
  for (const std::string &name : fresh)
    if (name != kManifestFile)
      fs::rename(staging / name, folder / name);
  for (const std::string &name : old)
    if (!fresh.contains(name))
      fs::remove(folder / name);
  fs::rename(staging / kManifestFile.str(), folder / kManifestFile.str());
  return llvm::Error::success();
}

llvm::Error StagedFolder::cannotWrite(const llvm::Twine &reason) const {
  return llvm::createStringError(shown.string() + ": cannot write the output folder: " + reason);
}

} // namespace ferrule
