#include "grants/rules/http_rules.hpp"

#include <algorithm>

namespace hallpass {
namespace {

constexpr std::string_view the_rest = "/**";

std::string_view without_rest(std::string_view pattern) {
  return pattern.ends_with(the_rest) ? pattern.substr(0, pattern.size() - the_rest.size()) : pattern;
}

template <class T>
T& made(std::unique_ptr<T>& slot) {
  if (!slot) slot = std::make_unique<T>();
  return *slot;
}

const TimedRule* rule_on(const PortTable& table, std::uint16_t port) {
  const PortTable::Run* run = table.find(port);
  return run == nullptr ? nullptr : run->rule;
}

}  // namespace

void HttpRules::Leaf::add(const TimedRule& timed) {
  all.add(timed);
  if (timed.rule.methods().empty()) every_method.add(timed);
  for (const std::string& method : timed.rule.methods()) by_method[method].add(timed);
  if (timed.max_uses > 0) counted.push_back(&timed);
}

void HttpRules::Leaf::seal() {
  all.seal();
  every_method.seal();
  for (auto& entry : by_method) entry.second.seal();
}

const TimedRule* HttpRules::Leaf::find(std::string_view method, std::uint16_t port) const {
  const auto named = by_method.find(method);
  return longer_lived(rule_on(every_method, port), named == by_method.end() ? nullptr : rule_on(named->second, port));
}

const HttpRules::Node* HttpRules::Node::child(std::string_view name) const {
  const auto found = named.find(name);
  return found == named.end() ? nullptr : found->second.get();
}

HttpRules::Leaf& HttpRules::leaf_for(const Rule& rule) {
  if (rule.path().empty()) return pathless_;
  const PathReading pattern(without_rest(rule.path()));
  Node* node = &root_;
  for (const PathReading::Segment& segment : pattern.segments()) {
    if (segment.text == "*") {
      node = &made(node->star);
    } else if (list_ == ListKind::allow) {
      node = &made(node->named[segment.text]);
    } else {
      const PathReading alone("/" + segment.text);
      for (const PathReading::Piece& piece : alone.pieces()) {
        if (!piece.name.empty()) node = &made(node->named[piece.name]);
      }
    }
  }
  std::unique_ptr<Leaf>& slot = rule.path().ends_with(the_rest) ? node->rest : node->exact;
  if (!slot) leaves_.push_back(&made(slot));
  return *slot;
}

void HttpRules::add(const TimedRule& timed) {
  list_ = timed.rule.list();
  regardless_.add(timed);
  if (!timed.rule.path().empty()) with_path_.add(timed);
  leaf_for(timed.rule).add(timed);
}

void HttpRules::seal() {
  regardless_.seal();
  pathless_.seal();
  with_path_.seal();
  for (Leaf* leaf : leaves_) leaf->seal();
}

void HttpRules::follow_segments(const PathReading& path, bool with_exact, Leaves& leaves) const {
  struct Place {
    const Node* node;
    std::size_t depth;
    bool may_have_ended;
  };
  for (std::vector<Place> pending{{&root_, 0, false}}; !pending.empty();) {
    const auto [node, depth, may_have_ended] = pending.back();
    pending.pop_back();
    if (node->rest) leaves.push_back(node->rest.get());
    const bool is_root = depth == 0 && path.segments().size() == 1 && path.segments().front().text.empty();
    if (depth == path.segments().size() || is_root) {
      if (node->exact && with_exact) leaves.push_back(node->exact.get());
    } else if (!may_have_ended) {
      const PathReading::Segment& segment = path.segments()[depth];
      if (const Node* child = node->child(segment.text)) pending.push_back({child, depth + 1, false});
      if (node->star && segment.single) pending.push_back({node->star.get(), depth + 1, segment.may_end});
    }
  }
}

/// Follows every reading at once, as a set of places in the tree.
void HttpRules::follow_pieces(const PathReading& path, Leaves& leaves) const {
  using Place = std::pair<const Node*, bool>;  // The node, and whether a * led to it.
  std::vector<Place> places{{&root_, false}};
  std::vector<Place> next;
  const auto collect = [&](bool may_end) {
    for (const auto& [node, by_star] : places) {
      if (node->rest) leaves.push_back(node->rest.get());
      if (node->exact && may_end) leaves.push_back(node->exact.get());
    }
  };
  collect(false);
  for (const PathReading::Piece& piece : path.pieces()) {
    next.clear();
    for (const auto& [node, by_star] : places) {
      if (piece.optional || (by_star && piece.continues)) next.emplace_back(node, by_star);
      if (const Node* child = node->child(piece.name)) next.emplace_back(child, false);
      if (node->star) next.emplace_back(node->star.get(), true);
    }
    std::ranges::sort(next);
    next.erase(std::unique(next.begin(), next.end()), next.end());
    places.swap(next);
    collect(piece.may_end);
  }
  collect(true);
}

HttpRules::Leaves HttpRules::covering(const PathReading& path) const {
  Leaves leaves{&pathless_};
  if (path.unsafe()) return leaves;
  list_ == ListKind::allow ? follow_segments(path, true, leaves) : follow_pieces(path, leaves);
  return leaves;
}

HttpRules::Leaves HttpRules::covering(const Rule& rule) const {
  // No node is named "*", so a rule's own * is matched only by another.
  const std::string_view fixed = without_rest(rule.path());
  Leaves leaves{&pathless_};
  follow_segments(PathReading(fixed), !fixed.empty() && fixed.size() == rule.path().size(), leaves);
  return leaves;
}

void HttpRules::improve(HttpMatch& match, std::uint16_t port, std::string_view method, const PathReading& path) const {
  // Some origins take "delete" for DELETE, and others for an unknown method.
  const std::string compared = list_ == ListKind::deny ? in_capitals(method) : std::string(method);
  match.method = longer_lived(match.method, regardless_.find(compared, port));
  match.unsafe_path = match.unsafe_path || (path.unsafe() && with_path_.find(port) != nullptr);
  for (const Leaf* leaf : covering(path)) {
    match.path = longer_lived(match.path, rule_on(leaf->all, port));
    match.rule = longer_lived(match.rule, leaf->find(compared, port));
  }
}

}  // namespace hallpass
