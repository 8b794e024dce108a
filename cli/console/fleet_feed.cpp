#include "cli/console/fleet_feed.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <mutex>
#include <optional>
#include <utility>

#include "audit/fleet/search.hpp"

namespace hallpass::cli {
namespace {

using Steady = std::chrono::steady_clock;

constexpr std::uint64_t records_at_start = 5000;
constexpr Duration pause = std::chrono::milliseconds(500);

std::string event(std::string_view data) { return fmt::format("id: 0\ndata: {}\n\n", data); }

}  // namespace

struct FleetFeed::Cursor {
  audit::fleet::Follower follower{records_at_start};  ///< For the reading thread alone.

  std::mutex mutex;
  std::string text;
  std::optional<std::string> told;  ///< The database's fault as the page knows it; empty for none.
  Steady::time_point due;
};

FleetFeed::FleetFeed(const std::string& address)
    : database_(address, {.stop = &stop_, .application = "hallpass console"}) {}

Result<std::unique_ptr<FleetFeed>> FleetFeed::open(const std::string& address) {
  std::unique_ptr<FleetFeed> feed(new FleetFeed(address));
  Result<void> readable = audit::fleet::check_schema(feed->database_);
  if (readable) {
    readable =
        audit::fleet::outcome(feed->database_.query("SELECT FROM hallpass_audit.records, hallpass_audit.logs LIMIT 0"));
  }
  if (!readable) return std::unexpected(readable.error());
  return feed;
}

control::Feed FleetFeed::stream(bool resumes) {
  if (!resumes || !latest_) latest_ = std::make_shared<Cursor>();
  const std::scoped_lock opening(latest_->mutex);
  latest_->told.reset();
  return [this, cursor = latest_](net::Fiber&) { return next_piece(cursor); };
}

/// It does not wait for the read, so that a stream which resumes meanwhile gets what that finds.
net::Task<control::Piece> FleetFeed::next_piece(const std::shared_ptr<Cursor>& cursor) {
  control::Piece piece;
  const std::scoped_lock lock(cursor->mutex);
  piece.text.swap(cursor->text);
  if (Steady::now() >= cursor->due) {
    cursor->due = Steady::time_point::max();
    reading_.post([this, cursor] { read(*cursor); });
  }
  co_return piece;
}

void FleetFeed::read(Cursor& cursor) {
  std::string text;
  const auto more = cursor.follower.read(database_, [&](const audit::fleet::Found& found) {
    if (const auto data = found.json()) text += event(*data);
  });
  const std::string fault = more ? "" : more.error();
  const std::scoped_lock lock(cursor.mutex);
  if (std::exchange(cursor.told, fault) != fault) {
    cursor.text += event(boost::json::serialize(boost::json::object{{"database_fault", fault}}));
  }
  cursor.text += text;
  cursor.due = Steady::now() + (more.value_or(false) ? Duration() : pause);
}

}  // namespace hallpass::cli
