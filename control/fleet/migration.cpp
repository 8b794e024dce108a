#include "control/fleet/migration.hpp"

#include <fmt/core.h>

#include <system_error>
#include <vector>

#include "control/state_directory.hpp"
#include "store/postgres/shared_store.hpp"
#include "store/sqlite/sqlite_store.hpp"

namespace hallpass::control {
namespace {

/// Keeps each statement small.
constexpr std::size_t items_in_commit = 1000;

/// Grants come first, since spending and documents are stored only for those that are there.
Result<std::vector<Commit>> read_everything(const std::filesystem::path& file, Migrated& counts) {
  const auto opened = open_sqlite_store(file);
  if (!opened) return std::unexpected(opened.error());
  Store& store = **opened;
  const Result<std::optional<Instant>> high_water = store.high_water();
  if (!high_water) return std::unexpected(high_water.error());

  std::vector<Commit> commits;
  std::size_t items = 0;
  const auto next = [&]() -> Commit& {
    if (items++ % items_in_commit == 0) commits.push_back({.time = high_water->value_or(Instant())});
    return commits.back();
  };
  Result<void> read = store.load([&](Grant grant) {
    next().put.push_back(std::move(grant));
    ++counts.grants;
  });
  if (read)
    read = store.load_spending([&](const auto& id, const auto& spent) { next().spent.emplace_back(id, spent); });
  if (read) {
    read = store.load_documents([&](const Document& document) {
      next().documents.push_back(document);
      ++counts.documents;
    });
  }
  if (!read) return std::unexpected(read.error());
  return commits;
}

}  // namespace

Result<Migrated> migrate_store(const config::Settings& settings) {
  const std::filesystem::path file = settings.state_dir / "grants.db";
  std::error_code error;
  if (!std::filesystem::exists(file, error)) {
    return std::unexpected(fmt::format("there is no store at {}; name its folder with --state-dir", file.string()));
  }
  const Result<StateDirectory> claimed = StateDirectory::claim(settings.state_dir, settings.admin_group);
  if (!claimed) return std::unexpected(claimed.error());

  Migrated migrated{.old_store = settings.state_dir / "grants.db.migrated"};
  const Result<std::vector<Commit>> commits = read_everything(file, migrated);
  if (!commits) return std::unexpected(commits.error());
  const auto shared = postgres::SharedStore::open(settings.fleet.postgres, settings.fleet.node);
  if (!shared) return std::unexpected(shared.error());
  if (Result<void> imported = (*shared)->import(*commits); !imported) return std::unexpected(imported.error());

  std::filesystem::rename(file, migrated.old_store, error);
  if (!error) return migrated;
  return std::unexpected(
      fmt::format("all is in PostgreSQL now, but {} cannot be renamed: {}; remove it", file.string(), error.message()));
}

}  // namespace hallpass::control
