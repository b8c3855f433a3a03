#ifndef RANKWATCH_LAUNCHER_HOST_LIBRARY_VERSIONS_H_
#define RANKWATCH_LAUNCHER_HOST_LIBRARY_VERSIONS_H_

#include <optional>
#include <string>

namespace rankwatch {

struct LibraryVersion {
  std::string name;
  std::string version;
};

// The version of a file that a rank had loaded, if it is one that bug reports ask about. The
// file names of NVIDIA's wheels hold only the major version, so those libraries are loaded and
// asked: run this in a disposable process.
std::optional<LibraryVersion> VersionOfLibrary(const std::string& path);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_LIBRARY_VERSIONS_H_
