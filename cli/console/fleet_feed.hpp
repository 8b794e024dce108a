#pragma once

#include <memory>
#include <string>

#include "audit/fleet/schema.hpp"
#include "control/api/http/admin_http.hpp"

namespace hallpass::cli {

/// The page's stream of events, from all nodes' logs in the fleet's database. It reads on a thread of its own, so that
/// a database that hangs does not hold up a revocation.
class FleetFeed {
 public:
  /// Fails unless the audit tables can be read.
  static Result<std::unique_ptr<FleetFeed>> open(const std::string& address);
  ~FleetFeed() { stop_.raise(); }

  /// A stream that starts some way back or, if it `resumes`, where the last one stopped.
  control::Feed stream(bool resumes);

 private:
  struct Cursor;

  explicit FleetFeed(const std::string& address);
  net::Task<control::Piece> next_piece(const std::shared_ptr<Cursor>& cursor);
  void read(Cursor& cursor);

  Signal stop_;
  postgres::Connection database_;
  std::shared_ptr<Cursor> latest_;
  net::Offload reading_{"feed"};
};

}  // namespace hallpass::cli
