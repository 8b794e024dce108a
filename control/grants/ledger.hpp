#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "control/grants/grant_service.hpp"

namespace hallpass::control {

/// What is in force already and is stored afterwards: spending, and documents. It keeps what a failed commit left over.
/// In a fleet it hands all of that to the replica.
class Ledger {
 public:
  Ledger(GrantService& grants, Registry& registry) : grants_(grants), registry_(registry) {}

  /// Notes which grants have spent something since the last call, and returns them.
  std::vector<std::shared_ptr<const PublishedGrant>> collect();
  void put(Document document);

  /// Stores the documents and a share of the spending, small enough that no revocation waits long behind it.
  bool save();
  bool is_saved() const { return spenders_.empty() && documents_.empty(); }
  bool holds(Document::Kind kind, const std::string& key) const;

 private:
  GrantService& grants_;
  Registry& registry_;
  std::unordered_set<std::string> spenders_;
  std::map<std::pair<Document::Kind, std::string>, Document> documents_;
};

}  // namespace hallpass::control
