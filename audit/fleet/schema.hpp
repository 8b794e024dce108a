#pragma once

#include "store/postgres/connection.hpp"

// The tables in which a fleet's audit logs meet. docs/fleet-audit.md describes them.
namespace hallpass::audit::fleet {

using postgres::Connection;
using postgres::outcome;
using postgres::Rows;

/// Fails unless the database has the tables, in the version that this program knows.
Result<void> check_schema(Connection& database);

/// Makes the tables unless they are there. Any number of nodes may do so at once.
Result<void> set_up(Connection& database);

/// Within a transaction: keeps shippers out of the days before today, and any other pruning out altogether.
Result<void> lock_past_days(Connection& database);

}  // namespace hallpass::audit::fleet
