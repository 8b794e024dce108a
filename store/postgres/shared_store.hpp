#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "store/postgres/connection.hpp"
#include "store/store.hpp"

namespace hallpass::postgres {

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
  std::string node;  ///< Where the change was made. Only for reading.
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

  bool empty() const { return holds.empty() && documents.empty() && pruned.empty(); }
};

/// Changes that were worked out from the state at `base`.
struct Proposal {
  Mark base;
  std::vector<std::string> reads;  ///< The families and sandbox addresses that they depend on.
  std::vector<GrantEntry> grants;
  std::vector<DocumentEntry> documents;
};

/// The latest version of each entry that has changed, in the order of creation.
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

/// The store that the nodes of a fleet share. Each write is one statement, so a node that dies or is cut off never
/// leaves a lock behind. Use it from one thread at a time.
class SharedStore final : public Store {
 public:
  /// Creates or upgrades the schema, and takes its place in the log. `node` is written into what it changes.
  static Result<std::unique_ptr<SharedStore>> open(std::string address, std::string node);

  Result<void> load(const std::function<void(Grant)>& each) override;
  /// The sums over all nodes.
  Result<void> load_spending(const std::function<void(const std::string&, const Spending&)>& each) override;
  Result<void> load_documents(const std::function<void(const Document&)>& each) override;
  Result<std::optional<Instant>> high_water() override;
  /// Overwrites whatever is there, so it is not for a running node.
  Result<void> commit(const Commit& changes) override;
  /// Commits all of them or none, and only into a store without grants.
  Result<void> import(const std::vector<Commit>& commits);

  Result<void> keep(const Upkeep& upkeep, Instant now);
  /// False, with nothing stored, if something that it reads has changed since its base.
  Result<bool> propose(const Proposal& proposal, Instant now);
  /// What has changed since the last call, or since `open`.
  Result<News> follow();

  const Mark& position() const { return position_; }
  Connection& connection() { return connection_; }
  /// While it is raised, every call fails at once.
  const Signal& stop() const { return stop_; }

 private:
  using Roots = std::unordered_map<std::string, std::string>;

  SharedStore(std::string address, std::string node);
  Result<void> overwrite(const Commit& changes, Roots& roots);
  Result<bool> write(const std::string& request);
  Result<Mark> read_head();
  Result<News> read_all(News::Extent extent);

  const std::string node_;
  Signal stop_;
  Connection connection_;
  Mark position_;
  std::vector<Mark> written_;  ///< Own commits beyond `position_`, whose loss must be noticed too.
};

}  // namespace hallpass::postgres
