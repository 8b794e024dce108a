#include <fmt/core.h>

#include "cli/command.hpp"
#include "control/fleet/migration.hpp"

namespace hallpass::cli {
namespace {

int migrate(const Arguments& arguments) {
  const auto settings = load_settings(arguments);
  if (!settings.fleet.enabled()) {
    return fail(exit_usage, "there is no database to migrate to; set store.postgres in the configuration file");
  }
  const auto moved = or_fail(control::migrate_store(settings));
  if (arguments.has("--json")) {
    fmt::print("{{\"grants\":{},\"documents\":{}}}\n", moved.grants, moved.documents);
  } else {
    fmt::print("moved {} grants and {} documents to PostgreSQL; the old store is kept as {}\n", moved.grants,
               moved.documents, printable(moved.old_store.string()));
  }
  return exit_done;
}

}  // namespace

std::vector<Command> store_commands() {
  return {{"store migrate",
           "Move the state directory's SQLite store into store.postgres; its tokens stay valid",
           "hallpass store migrate --config /etc/hallpass/hallpass.yaml",
           {{"--json", "", "Print the counts as JSON"}},
           migrate}};
}

}  // namespace hallpass::cli
