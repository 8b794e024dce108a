#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grants/terms/grant.hpp"
#include "grants/terms/spending.hpp"

namespace hallpass {

/// A small piece of the server's state, which the store keeps without reading it.
struct Document {
  /// The numbers are stored.
  enum class Kind : std::uint8_t { lockdown = 1, approval = 2, contact = 3, resumption = 4, configured_grant = 5 };

  Kind kind = Kind::lockdown;
  std::string key;        ///< Unique within its kind.
  std::string grant;      ///< If set, the document is removed with that grant.
  std::string body;       ///< JSON. In a commit, an empty one removes the document.
  bool is_final = false;  ///< In a fleet, no node's late word replaces it. It is not read back.
};

/// Changes that are stored together or not at all.
struct Commit {
  std::vector<Grant> put;           ///< Each adds a grant or replaces it. Of two with one id, the later holds.
  std::vector<std::string> remove;  ///< Grants, with their spending and documents.
  Instant time;                     ///< The high-water time rises to this.
  std::vector<std::pair<std::string, Spending>>
      spent;                        ///< By grant. These are totals, so a retry counts nothing twice.
  std::vector<Document> documents;  ///< Each adds a document or replaces it.
};

/// Where grants outlive the process. It never sees a token, only its hash. One thread at a time may call it.
class Store {
 public:
  virtual ~Store() = default;

  /// Hands over every stored grant, in the order of creation.
  virtual Result<void> load(const std::function<void(Grant)>& each) = 0;

  virtual Result<void> load_spending(const std::function<void(const std::string& grant, const Spending&)>& each) = 0;
  /// In the order of creation.
  virtual Result<void> load_documents(const std::function<void(const Document&)>& each) = 0;

  /// The latest time of any commit; nothing before the first.
  virtual Result<std::optional<Instant>> high_water() = 0;

  /// Durable when it returns. After a failure the store may be used again.
  virtual Result<void> commit(const Commit& changes) = 0;
};

}  // namespace hallpass
