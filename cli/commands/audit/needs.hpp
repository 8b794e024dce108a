#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "grants/rules/action.hpp"
#include "grants/rules/host.hpp"

namespace hallpass::cli {

/// A request whose method and path the proxy saw. The task wrote all of it, so none is safe in a shell or a terminal.
struct Deed {
  std::string method;
  std::string path;
  std::vector<std::string> actions;
  Conditions conditions;
  bool unreadable = false;
  auto operator<=>(const Deed&) const = default;
};

/// What a grant must allow at one host and port for the same work to pass again, and as little else as may be.
class Needs {
 public:
  /// What let a tunnel or a request through.
  struct Basis {
    std::string_view rule;      ///< Empty if none did.
    bool among_narrow = false;  ///< None did, though the grant has rules for other requests to this host.
  };

  /// True if the tunnel needs the whole host, until `forget_tunnel` says that its requests are seen one by one.
  bool add_tunnel(const Basis& basis);
  void forget_tunnel() { --tunnels_; }
  void add_request(const Destination& destination, const Deed& deed, const Basis& basis);

  bool whole_host() const { return tunnels_ > 0 || (has_plain_requests_ && !has_actions_); }
  /// The rules besides that for the whole host, which is `site`.
  std::vector<std::string> rules(const std::string& site) const;
  /// Actions that no rule could be written for, or that were too many.
  std::uint64_t left_out() const { return left_out_; }
  /// The URLs at `site` of requests that could not be read, and for which a rule would allow every action.
  std::vector<std::string> unread(const std::string& site) const;

 private:
  void add_line(const Deed& deed);
  void keep(const std::string& rule);

  std::uint64_t tunnels_ = 0;
  std::uint64_t left_out_ = 0;
  bool has_plain_requests_ = false;  ///< Some without actions, which a rule for the whole host let through or would.
  bool has_actions_ = false;
  std::set<std::string> rules_;
  std::set<std::string> unread_;                        ///< Paths, as rules have them.
  std::map<std::string, std::set<std::string>> paths_;  ///< By method, as rules have them.
};

/// Whether `rule` is the text of one with methods, a path or actions.
bool is_narrow_rule(std::string_view rule);

}  // namespace hallpass::cli
