#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "grants/rules/action.hpp"
#include "grants/rules/rule.hpp"

namespace hallpass {

struct TimedRule {
  Rule rule;
  Instant expires_at = never;
  std::uint64_t max_uses = 0;  ///< 0 is no limit. Uses are counted by the rule's text.
};

/// What a list has for one destination. Each is the rule that expires last, and of those the first in the list,
/// so one match answers for every moment. Null where there is none.
struct RuleMatch {
  const TimedRule* rule = nullptr;  ///< Covers the host and the port.
  const TimedRule* raw = nullptr;   ///< The same, among the tcp:// rules.
  const TimedRule* host = nullptr;  ///< Covers the host, on whatever port.
};

/// What a list's rules with methods or a path have for one request. Each covers the host and the port, and is chosen
/// as in a RuleMatch.
struct HttpMatch {
  const TimedRule* rule = nullptr;    ///< Covers the method and the path.
  const TimedRule* path = nullptr;    ///< Covers the path, for whatever method.
  const TimedRule* method = nullptr;  ///< Covers the method, on whatever path.
  bool unsafe_path = false;           ///< A rule with a path applies, and the path could lead anywhere.
};

/// For each protocol, the longest-lived of a list's rules on actions for one host and port, or null.
using ProtocolMatch = std::array<const TimedRule*, protocol_names.size()>;

/// The live rules of one list that a request can rest on.
struct Reliance {
  const TimedRule* free = nullptr;        ///< Of those without `max_uses`, the one that expires last.
  std::vector<const TimedRule*> counted;  ///< Those with `max_uses`, the one that expires first in front.
};

/// An immutable list of rules, indexed so that a look-up costs the same for ten rules as for ten thousand.
/// Copies share the list, and pointers to its rules live as long as any copy.
class RuleSet {
 public:
  RuleSet() = default;
  explicit RuleSet(std::vector<TimedRule> rules);

  std::span<const TimedRule> rules() const;
  bool empty() const { return rules().empty(); }

  /// Whether any rule has methods, a path or an action.
  bool has_http() const { return has_http_; }
  bool has_actions() const { return has_actions_; }
  /// Whether any rule has `max_uses`.
  bool has_counted() const { return has_counted_; }

  /// Among the rules without methods, paths and actions.
  /// Allocates nothing. An IPv4-mapped literal is looked up as the IPv4 address that would be dialled.
  RuleMatch find(const Host& host, std::uint16_t port) const;
  RuleMatch find(const Address& address, std::uint16_t port) const;

  /// Among the rules with methods, a path or an action, whatever those are.
  RuleMatch find_http(const Host& host, std::uint16_t port) const;
  /// The same without the rules for `*`.
  const TimedRule* find_http_specific(const Host& host, std::uint16_t port) const;
  /// Rules on actions bear only on `unsafe_path`.
  HttpMatch find_http(const Host& host, std::uint16_t port, const HttpLine& line) const;

  ProtocolMatch find_protocols(const Host& host, std::uint16_t port) const;
  /// Adds the rules on actions for this path, in no order, and some perhaps twice.
  void add_action_rules(const Host& host, std::uint16_t port, std::string_view path,
                        std::vector<const TimedRule*>& rules) const;

  /// A rule for `host`, if such rules leave none of its ports out. Those with methods or a path count if `with_http`.
  const TimedRule* find_on_every_port(const Host& host, bool with_http) const;

  /// Rules with methods or a path count only with a `line`, and those on actions never. With `raw`, only tcp:// rules
  /// count.
  Reliance reliance(const Destination& destination, const std::optional<HttpLine>& line, Instant now, bool raw) const;

  /// Whether the rules that are live at `now` allow everything that `rule` does. Several may share its ports and
  /// methods between them, but each must hold the whole of its network or subdomains, and of its paths. Only tcp://
  /// rules cover a tcp:// rule. They may share the names of a rule on actions too.
  bool covers(const Rule& rule, Instant now) const;

  /// The same rules in the same order, with the same times and uses.
  bool operator==(const RuleSet& other) const;

 private:
  struct Index;
  std::shared_ptr<const Index> index_;
  bool has_http_ = false;
  bool has_actions_ = false;
  bool has_counted_ = false;
};

}  // namespace hallpass
