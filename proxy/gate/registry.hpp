#pragma once

#include <atomic>
#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <unordered_map>

#include "audit/write/log.hpp"
#include "grants/decide.hpp"
#include "proxy/gate/usage.hpp"

namespace hallpass {

/// One version of a grant, as the workers see it.
class PublishedGrant {
 public:
  PublishedGrant(Grant terms, std::shared_ptr<Usage> counters, std::optional<std::uint64_t> record);

  /// The `seq` of the record that holds this version. A grant read from the store is entered on first use, so that
  /// no decision rests on a record which a crash may have lost.
  std::uint64_t record(audit::Log& log) const;
  bool is_recorded() const { return recorded_.load(); }

  const Grant grant;
  const std::shared_ptr<Usage> usage;  ///< Shared by all versions.

 private:
  mutable std::once_flag entered_;
  mutable std::atomic<bool> recorded_;
  mutable std::optional<std::uint64_t> record_;
};

struct PublishedPolicy {
  Policy policy;
  std::string digest;
  std::uint64_t record = 0;
};

/// All that a decision about one token rests on, read at one moment.
struct Authority {
  std::shared_ptr<const PublishedPolicy> policy;
  /// The grant, then its ancestors. Empty if the token names none.
  boost::container::small_vector<std::shared_ptr<const PublishedGrant>, 2> grants;

  boost::container::small_vector<const Grant*, 4> chain() const;
};

/// The policy and the grants in force. The control thread writes and any thread reads; a change is seen by every
/// worker once the call returns.
class Registry {
 public:
  /// Whoever holds the open connections.
  class Watcher {
   public:
    virtual void recheck(std::vector<std::string> grants) = 0;
    virtual void recheck_all() = 0;

   protected:
    ~Watcher() = default;
  };

  /// Must be called before the proxy starts.
  void publish(Policy policy, std::uint64_t record);
  /// Adds a grant or replaces its earlier version, whose token stops working if it differs.
  void publish(Grant grant, std::optional<std::uint64_t> record);
  void forget(const std::string& id);

  std::shared_ptr<const PublishedPolicy> policy() const;
  std::shared_ptr<const PublishedGrant> grant(const std::string& id) const;
  Authority by_token(const TokenHash& token) const;
  bool knows(const TokenHash& token) const;
  /// The active or suspended grant with this `sandbox_address`, or null. One that has ended holds no address, since
  /// the next sandbox may be there already.
  std::shared_ptr<const PublishedGrant> holder_of(const Address& sandbox, Instant now) const;

  /// The grants whose Usage has changed since the last call. Read it after this returns.
  std::vector<std::shared_ptr<const PublishedGrant>> take_used();

  /// Has the open connections of these grants decided again, and reset if they fail. Name descendants too. It does not
  /// wait for the workers.
  void recheck(std::vector<std::string> grants) const;
  /// The same for every open connection: call it after publishing a policy.
  void recheck_all() const;
  /// Null ends it. Not while the control thread runs.
  void subscribe(Watcher* watcher) { watcher_ = watcher; }

 private:
  struct FirstBytes {
    std::size_t operator()(const TokenHash& hash) const;
  };

  std::shared_ptr<Usage> new_usage(const std::string& id);
  void release_address(const Grant& grant);

  Watcher* watcher_ = nullptr;
  std::mutex used_mutex_;
  std::vector<std::string> used_;
  mutable std::shared_mutex mutex_;
  std::shared_ptr<const PublishedPolicy> policy_;
  std::unordered_map<std::string, std::shared_ptr<const PublishedGrant>> by_id_;
  std::unordered_map<TokenHash, std::shared_ptr<const PublishedGrant>, FirstBytes> by_token_;
  std::map<Address, std::shared_ptr<const PublishedGrant>> by_address_;
};

}  // namespace hallpass
