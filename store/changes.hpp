#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "grants/ended_grants.hpp"
#include "grants/terms/grant.hpp"
#include "grants/terms/spending.hpp"

// What passes between a server and its store. It never holds a token, only its hash.
namespace hallpass {

/// A small piece of the server's state, which the store keeps without reading it.
struct Document {
  /// The numbers are stored.
  enum class Kind : std::uint8_t {
    lockdown = 1,
    approval = 2,
    contact = 3,
    resumption = 4,
    configured_grant = 5,
    attached_run = 6,
    held_request = 7
  };

  Kind kind = Kind::lockdown;
  std::string key;        ///< Unique within its kind.
  std::string grant;      ///< If set, the document is stored only while that grant is.
  std::string body;       ///< JSON. In a change, an empty one removes the document.
  bool is_final = false;  ///< In a fleet, no node's late word replaces it. It is not read back.
  std::string aside;      ///< Never stored. In an upkeep, it goes to the nodes that listen at that moment.
};

namespace store {

/// Of each kind. It keeps a write far shorter than the time for which a database may be silent.
inline constexpr std::size_t most_in_write = 1024;

/// A store that takes longer over one call is taken to hang.
inline constexpr Duration longest_call = std::chrono::seconds(10);

/// Of the terms that one call reads back, besides the grant that passes it.
inline constexpr std::size_t most_recalled_bytes = std::size_t{4} << 20;

/// One commit in the change log. After a restore, a revision's number is used again, but its stamp is not.
struct Mark {
  std::int64_t revision = 0;
  std::string stamp;
};

/// A version of a grant, and how it came about.
struct GrantEntry {
  Grant grant;
  std::string family;  ///< The grant at the top of its delegation. Only for writing.
  std::string event;
  std::string actor;
  std::string node;   ///< Where the change was made. Only for reading.
  std::string asked;  ///< For this server's record of its own change, as audit::GrantNotes has it. It is not stored.
};

struct DocumentEntry {
  Document document;
  std::string family;  ///< That of its grant, or any other name by which proposals read it. Only for writing.
  std::string node;    ///< Only for reading.
};

/// An end or a suspension. It changes only the state, so it undoes no amendment and needs no latest version.
/// An end reaches all descendants. An expiry is dropped if the grant has been extended past `at`.
struct Hold {
  std::string grant;
  GrantState state = GrantState::revoked;
  Instant at;
  std::string actor;
};

/// What is in force at a node already, and is stored whatever the others have done meanwhile.
struct Upkeep {
  std::vector<Hold> holds;
  std::vector<DocumentEntry> documents;  ///< They replace none that is final.
  std::vector<std::string> pruned;       ///< Grants, removed only if they have ended.
};

/// Changes that were worked out from the state at `base`.
struct Proposal {
  Mark base;
  std::vector<std::string> reads;  ///< The families and sandbox addresses that they depend on.
  std::vector<GrantEntry> grants;
  std::vector<DocumentEntry> documents;
};

/// The latest version of each entry that has changed, in the order of creation. All of them leaves out the grants that
/// had ended long before the reader lost its place.
struct News {
  enum class Extent : std::uint8_t {
    changes,
    all_after_gap,    ///< The log no longer reaches back to the reader.
    all_after_rewind  ///< The database has lost a commit that the reader has seen or made.
  };

  Extent extent = Extent::changes;
  Mark head;
  std::vector<GrantEntry> grants;
  std::vector<std::string> pruned;
  std::vector<DocumentEntry> documents;  ///< One without a body has been removed.
};

/// How the grants that have ended are loaded.
enum class Ended : std::uint8_t { abridged, whole };

/// By id.
struct Recalled {
  std::map<std::string, Grant> grants;
  std::map<std::string, Spending> spending;
};

/// All that a store holds. Grants and documents stand in the order of their creation.
struct Contents {
  std::vector<Grant> grants;
  std::vector<Document> documents;
  std::map<std::string, Spending> spending;  ///< By grant, of all nodes and runs.
  Instant high_water;                        ///< The latest time of any write.
  Mark position;                             ///< News begins after it.
  EndedGrants ended;                         ///< Those that are abridged. They are not in `grants` or `spending`.
};

}  // namespace store
}  // namespace hallpass
