#pragma once

#include <filesystem>
#include <memory>

#include "store/store.hpp"

namespace hallpass {

/// Opens the database, or creates it with mode 0600. Refuses one of another program or of a newer hallpass.
Result<std::unique_ptr<Store>> open_sqlite_store(const std::filesystem::path& file);

}  // namespace hallpass
