#include "audit/fleet/receipt.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "audit/fleet/logs.hpp"

namespace hallpass::audit::fleet {
namespace {

constexpr Duration poll_interval = std::chrono::milliseconds(200);
constexpr std::uint64_t records_in_page = 8192;
constexpr Duration usual_delay = std::chrono::minutes(1);

/// A record mostly follows its id within seconds, so the rest of time is searched only if it did not.
Result<Rows> find_decision(Connection& database, std::string_view id, Instant time) {
  const auto between = [&](Instant since, const std::string& until) {
    return database.query(
        "SELECT log, seq, line FROM hallpass_audit.records WHERE time >= $1 AND time < $2 "
        "AND strpos(left(line, 160), $3) > 0 LIMIT 1",
        {format_instant(since), until, fmt::format(R"("type":"decision","id":"{}")", id)});
  };
  auto rows = between(time, format_instant(time + usual_delay));
  if (rows && rows->empty()) return between(time + usual_delay, "infinity");
  return rows;
}

Result<std::string> line_of(Connection& database, const StoredLog& log, std::uint64_t seq) {
  const auto rows = database.query(fmt::format("SELECT line FROM hallpass_audit.{} WHERE log = $1 AND seq = $2",
                                               seq < log.first ? "kept" : "records"),
                                   {log.id, std::to_string(seq)});
  if (!rows) return std::unexpected(rows.error());
  if (rows->empty()) return std::unexpected(fmt::format("record {} is missing", seq));
  return std::string(rows->text(0, 0));
}

Result<void> scan_pages(Connection& database, const StoredLog& log, std::uint64_t from, std::uint64_t below,
                        std::string_view text, const LineVisitor& visit) {
  for (; from < below; from += records_in_page) {
    const auto rows = database.query(
        "SELECT line FROM hallpass_audit.records WHERE log = $1 AND seq >= $2 AND seq < $3 AND strpos(line, $4) > 0 "
        "ORDER BY seq",
        {log.id, std::to_string(from), std::to_string(std::min(below, from + records_in_page)), std::string(text)});
    if (!rows) return std::unexpected(rows.error());
    for (std::size_t row = 0; row < rows->size(); ++row) {
      if (!visit(rows->text(row, 0))) return {};
    }
  }
  return {};
}

/// Calls `work` with a view of the log, and names the node in its error.
template <class Work>
auto with_view(Connection& database, const StoredLog& log, const Work& work) -> decltype(work(LogView())) {
  const auto checkpoint = Checkpoint::parse(log.checkpoint);
  if (!checkpoint) return std::unexpected(fmt::format("node {}: {}", log.node, checkpoint.error()));
  StoredTree tree = log.tree(database);
  auto done = work(
      LogView{.checkpoint = *checkpoint,
              .subtrees = tree.subtrees(),
              .first = log.first,
              .end = std::min(log.shipped, checkpoint->head.size),
              .line = [&](std::uint64_t seq) { return line_of(database, log, seq); },
              .scan = [&](std::uint64_t from, std::uint64_t below, std::string_view text,
                          const LineVisitor& visit) { return scan_pages(database, log, from, below, text, visit); }});
  if (!done) return std::unexpected(fmt::format("node {}: {}", log.node, done.error()));
  return done;
}

Result<Receipt> receipt_for(Connection& database, const Rows& decision) {
  const auto logs = list_logs(database);
  if (!logs) return std::unexpected(logs.error());
  const auto log = std::ranges::find(*logs, decision.text(0, 0), &StoredLog::id);
  if (log == logs->end()) return std::unexpected("the decision's row belongs to no log");
  const Entry entry{decision.count(0, 1), std::string(decision.text(0, 2))};
  auto text = with_view(database, *log, [&](const LogView& view) { return make_receipt(view, entry); });
  if (!text) return std::unexpected(text.error());
  return Receipt{log->node, log->origin, std::move(*text)};
}

}  // namespace

Result<Receipt> prove(Connection& database, std::string_view decision_id, Duration patience) {
  const auto time = decision_time(decision_id);
  if (!time) return std::unexpected(time.error());
  for (;; std::this_thread::sleep_for(poll_interval)) {
    std::optional<Result<Receipt>> receipt;
    const auto read = read_snapshot(database, [&] {
      const auto decision = find_decision(database, decision_id, *time);
      if (decision && !decision->empty()) receipt = receipt_for(database, *decision);
      return outcome(decision);
    });
    if (receipt) return *receipt;
    if (!read) return std::unexpected(read.error());
    const Duration age = std::chrono::floor<Duration>(std::chrono::system_clock::now()) - *time;
    if (std::chrono::abs(age) >= patience) {
      return std::unexpected(
          fmt::format("the database has no decision {}; it may not be shipped yet, or have been pruned", decision_id));
    }
  }
}

Result<void> add_logs(Connection& database, TaskReceipt& receipt) {
  return read_snapshot(database, [&]() -> Result<void> {
    const auto logs = list_logs(database);
    if (!logs) return std::unexpected(logs.error());
    for (const StoredLog& log : *logs) {
      auto added = with_view(database, log, [&](const LogView& view) { return receipt.add(view); });
      if (!added) return added;
    }
    return {};
  });
}

}  // namespace hallpass::audit::fleet
