#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "grants/rules/path.hpp"
#include "grants/rules/port_table.hpp"

namespace hallpass {

/// Patterns of paths that together hold every request to the repositories of a git rule.
std::vector<std::string> paths_of_repositories(std::string_view pattern);

/// The rules with methods, a path or an action for one host pattern, in a tree of segments. A look-up follows the path,
/// so rules for other paths cost only the search among a node's children.
class HttpRules {
 public:
  /// Rules with the same path.
  struct Leaf {
    PortTable all;
    PortTable every_method;
    std::map<std::string, PortTable, std::less<>> by_method;
    std::vector<const TimedRule*> counted;
    std::vector<const TimedRule*> on_actions;  ///< In none of the above.

    void add(const TimedRule& timed);
    void seal();
    const TimedRule* find(std::string_view method, std::uint16_t port) const;
  };
  using Leaves = std::vector<const Leaf*>;

  /// All must come from one kind of list.
  void add(const TimedRule& timed);
  /// Call once, after the last `add`.
  void seal();

  /// Every rule, whatever its path.
  const PortTable& ports() const { return regardless_.all; }
  void improve(ProtocolMatch& match, std::uint16_t port) const;
  void add_action_rules(std::uint16_t port, std::string_view path, std::vector<const TimedRule*>& rules) const;
  void improve(HttpMatch& match, std::uint16_t port, std::string_view method, const PathReading& path) const;

  /// The rules that cover `path`: allow rules in every reading, deny rules in any.
  Leaves covering(const PathReading& path) const;
  /// The allow rules that cover every path that a rule's `pattern` does.
  Leaves covering_all(std::string_view pattern) const;

 private:
  struct Node {
    std::map<std::string, std::unique_ptr<Node>, std::less<>> named;
    std::unique_ptr<Node> star;
    std::unique_ptr<Leaf> exact;  ///< Rules that end here.
    std::unique_ptr<Leaf> rest;   ///< Rules that end here with /**.

    const Node* child(std::string_view name) const;
  };

  Leaf& leaf_for(std::string_view pattern);
  void add_on_actions(const TimedRule& timed);
  void follow_segments(const PathReading& path, bool with_exact, Leaves& leaves) const;
  void follow_pieces(const PathReading& path, Leaves& leaves) const;

  Leaf regardless_;
  Leaf pathless_;
  PortTable with_path_;
  std::map<Protocol, PortTable> by_protocol_;
  Node root_;
  std::vector<Leaf*> leaves_;
  ListKind list_ = ListKind::allow;
};

}  // namespace hallpass
