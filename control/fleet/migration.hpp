#pragma once

#include <cstddef>
#include <filesystem>

#include "config/settings.hpp"

namespace hallpass::control {

struct Migrated {
  std::size_t grants = 0;
  std::size_t documents = 0;
  std::filesystem::path old_store;
};

/// Copies all of the state directory's SQLite store into the fleet's empty database, or nothing. Its server must have
/// stopped. The old store is then renamed, since a server that used it would not hear of later revocations.
Result<Migrated> migrate_store(const config::Settings& settings);

}  // namespace hallpass::control
