#pragma once

#include <map>
#include <set>
#include <string>

namespace hallpass {

/// Bounds the names that one family of grants has pending in a worker's resolver, so that a task which asks for many
/// slow names cannot take the room that the others need. Requests for the same name count once.
class LookupShares {
 public:
  static constexpr std::size_t max_names = 256;

  /// False if the share is used up.
  bool begin(const std::string& root_grant, const std::string& name) {
    std::set<std::string>& names = pending_[root_grant];
    if (names.size() >= max_names) return names.contains(name);
    names.insert(name);
    return true;
  }

  void end(const std::string& root_grant, const std::string& name) {
    const auto names = pending_.find(root_grant);
    if (names == pending_.end()) return;
    names->second.erase(name);
    if (names->second.empty()) pending_.erase(names);
  }

  void clear() { pending_.clear(); }

 private:
  std::map<std::string, std::set<std::string>> pending_;
};

}  // namespace hallpass
