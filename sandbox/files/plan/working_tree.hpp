#pragma once

#include "sandbox/files/plan/places.hpp"

namespace hallpass::sandbox {

/// The nearest folder with a `.git`, from `path` upwards. A repository of the home folder, or above it, holds its
/// dot-files, and is not the project of whatever lies below.
inline std::optional<std::filesystem::path> working_tree_of(std::filesystem::path path,
                                                            const std::filesystem::path& home) {
  for (; path.has_relative_path() && !is_within(home, path); path = path.parent_path()) {
    if (status_of(path / ".git")) return path;
  }
  return std::nullopt;
}

}  // namespace hallpass::sandbox
