#pragma once

#include <fmt/core.h>

#include <optional>

#include "audit/fleet/prune.hpp"
#include "audit/fleet/receipt.hpp"
#include "audit/fleet/search.hpp"
#include "audit/fleet/shipper.hpp"
#include "audit/fleet/verify.hpp"
#include "tests/audit/evidence.hpp"
#include "tests/support/postgres.hpp"

namespace hallpass::audit::fleet {

/// One node's log, which begins on 1 March 2020, and a real PostgreSQL.
class Fleet : public Evidence {
 protected:
  static constexpr std::chrono::sys_days first_day = std::chrono::year(2020) / 3 / 1;

  void SetUp() override {
    if (!test::Postgres::installed()) GTEST_SKIP() << "PostgreSQL is not installed";
    server.emplace();
    database.emplace(server->uri(), postgres::Options{.patience = 60s});
    clock.advance(first_day + 1h - clock.now());
    run();
  }

  ShipperOptions shipping(const std::string& address = {}) const {
    return {.address = address.empty() ? server->uri() : address, .node = "one", .recheck = 100ms, .last_flush = 60s};
  }

  /// Ships what there is, as a clean stop does.
  void ship(const std::string& address = {}) { const Shipper last(*log, directory, clock, shipping(address)); }

  /// The lines in the database, in the order of a search.
  std::vector<std::string> shipped(const Query& query = {}, const std::string& node = {}) {
    std::vector<std::string> found;
    must(search(*database, query, node, [&](const Found& one) {
      found.emplace_back(one.line);
      return true;
    }));
    return found;
  }

  bool has_all() {
    log->flush();
    const auto rows = database->query("SELECT count(*) FROM hallpass_audit.records");
    return rows && static_cast<std::uint64_t>(rows->number(0, 0)) == log->progress().written;
  }

  /// Empty if all is sound.
  std::string faults(const std::optional<Trust>& trust = {}) {
    std::string text;
    for (const std::string& fault : must(verify(*database, trust.value_or(Trust{{key}, {}}))).faults) {
      text += fault + '\n';
    }
    return text;
  }

  std::string receipt_fault(const std::string& id, const std::optional<VerifierKey>& by = {}) {
    const auto made = prove(*database, id);
    const auto proven = made ? verify_receipt(made->text, by.value_or(key)) : std::unexpected(made.error());
    return proven ? "" : proven.error();
  }

  /// Many records in one write.
  void flood(int count, std::size_t size = 100) {
    Batch batch;
    const Batch one = server_record("filler", std::string(size, 'x'));
    for (; batch.count < static_cast<std::size_t>(count); ++batch.count) batch.text += one.text;
    ASSERT_TRUE(write(batch));
  }

  void sql(const std::string& statements) { must(database->execute("SET search_path = hallpass_audit;" + statements)); }

  std::optional<test::Postgres> server;
  std::optional<Connection> database;
};

}  // namespace hallpass::audit::fleet
