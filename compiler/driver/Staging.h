// Replaces an output folder in one step, and only if it is ours.
#pragma once

#include "llvm/Support/Error.h"

#include <filesystem>

namespace ferrule {

/// An absolute path with no links, whether or not the file exists. Throws `std::system_error`.
std::filesystem::path resolvePath(std::filesystem::path path);

/// Whether one resolved path is, or lies under, another.
bool isInside(const std::filesystem::path &path, const std::filesystem::path &folder);

/// An empty folder whose files become those of a destination. Until `publish` the destination is
/// untouched, and files that the user has added to an earlier output stay where they are.
class StagedFolder {
public:
  /// Refuses a destination that holds anything but an earlier output. Also removes the staging
  /// folders that killed compiles have left beside it.
  static llvm::Expected<std::unique_ptr<StagedFolder>> create(llvm::StringRef destination);
  StagedFolder(const StagedFolder &) = delete;
  StagedFolder &operator=(const StagedFolder &) = delete;
  ~StagedFolder() { unlock(); }

  /// Marks `holder` as no longer in use. The caller removes it, or else a later compile does.
  void unlock();

  /// Where to write the new files.
  [[nodiscard]] std::string path() const { return holder / "output"; }
  llvm::Error publish();
  /// The error for a failure to write into `path`, in terms of the folder that the user named.
  [[nodiscard]] llvm::Error cannotWrite(const llvm::Twine &reason) const;

  /// The temporary folder around `path`. After `publish` it may hold the old output.
  std::filesystem::path holder;

private:
  explicit StagedFolder(llvm::StringRef destination) : shown(destination.str()) {}
  llvm::Error prepare();
  void makeLockedHolder(const std::filesystem::path &parent);
  llvm::Error moveIn();

  /// The destination as the user wrote it, and with its links resolved.
  std::filesystem::path shown, folder;
  bool canSwap = true;
  int lock = -1;
};

} // namespace ferrule
