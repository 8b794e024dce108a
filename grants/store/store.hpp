#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "grants/grant.hpp"

namespace hallpass {

/// Changes that are stored together or not at all.
struct Commit {
  std::vector<Grant> put;  ///< Each adds a grant or replaces it. Of two with one id, the later holds.
  std::vector<std::string> remove;
  Instant time;  ///< The high-water time rises to this.
};

/// Where grants outlive the process. It never sees a token, only its hash. One thread at a time may call it.
class Store {
 public:
  virtual ~Store() = default;

  /// Hands over every stored grant, in the order of creation.
  virtual Result<void> load(const std::function<void(Grant)>& each) = 0;

  /// The latest time of any commit; nothing before the first.
  virtual Result<std::optional<Instant>> high_water() = 0;

  /// Durable when it returns. After a failure the store may be used again.
  virtual Result<void> commit(const Commit& changes) = 0;
};

}  // namespace hallpass
