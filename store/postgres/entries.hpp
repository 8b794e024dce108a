#pragma once

#include <boost/json/array.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "store/changes.hpp"
#include "store/postgres/connection.hpp"

// Grants and documents as rows of hallpass_entries.
namespace hallpass::postgres {

using store::DocumentEntry;
using store::GrantEntry;
using store::News;

inline constexpr std::string_view entry_columns =
    "kind, key, position, body, owner, state, ended_ms, token_hash, event, actor, node";

/// Of two with one key, the later holds, in the place of the earlier.
boost::json::array to_rows(const std::vector<GrantEntry>& entries);
boost::json::array to_rows(const std::vector<DocumentEntry>& entries);

/// Takes rows with `entry_columns` in any order. Sorting here lets the server send the first row at once.
class EntryReader {
 public:
  Result<void> take(const Rows& row);
  News finish();

 private:
  using Order = std::vector<std::pair<std::int64_t, std::size_t>>;

  News news_;
  Order grant_order_;
  Order document_order_;
};

}  // namespace hallpass::postgres
