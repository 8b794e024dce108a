#pragma once

#include <string_view>

#include "store/postgres/connection.hpp"

namespace hallpass::postgres {

/// The functions take a lock and then read what its last holder wrote, which a stricter isolation would hide.
/// A lock that another program holds must fail a write before the node gives up on the connection.
inline constexpr std::string_view session_settings =
    "SET default_transaction_isolation = 'read committed'; SET lock_timeout = '1s';";

inline constexpr std::size_t schema_version = 2;

/// Creates or upgrades the tables and functions of the shared state. Nodes that start together take turns.
/// Refuses the schema of a newer hallpass.
Result<void> prepare_schema(Connection& connection);

}  // namespace hallpass::postgres
