#include "grants/rules/http_rules.hpp"

#include <algorithm>

#include "grants/rules/action_pattern.hpp"
#include "grants/rules/git_endpoint.hpp"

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

/// The repository whose endpoint `path` is for every origin, without ".git".
std::optional<std::string_view> repository_at(std::string_view path, const PathReading& reading) {
  const auto is_plain = [](const PathReading::Segment& segment) { return segment.single && !segment.may_end; };
  const std::optional<GitPath> parts = split_git_path(path);
  if (!parts || reading.unsafe() || !std::ranges::all_of(reading.segments(), is_plain)) return std::nullopt;
  return without_dot_git(parts->repository);
}

}  // namespace

std::vector<std::string> paths_of_repositories(std::string_view pattern) {
  if (pattern.empty()) return {""};
  const std::string fixed(pattern == "/." ? "" : without_rest(pattern));
  if (fixed.empty() || fixed.ends_with('*')) return {fixed + "/**"};
  return {fixed + "/**", fixed + ".git/**"};
}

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

HttpRules::Leaf& HttpRules::leaf_for(std::string_view pattern) {
  if (pattern.empty()) return pathless_;
  const PathReading fixed(without_rest(pattern));
  Node* node = &root_;
  for (const PathReading::Segment& segment : fixed.segments()) {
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
  std::unique_ptr<Leaf>& slot = pattern.ends_with(the_rest) ? node->rest : node->exact;
  if (!slot) leaves_.push_back(&made(slot));
  return *slot;
}

void HttpRules::add(const TimedRule& timed) {
  list_ = timed.rule.list();
  if (!timed.rule.path().empty()) with_path_.add(timed);
  if (timed.rule.action() != nullptr) return add_on_actions(timed);
  regardless_.add(timed);
  leaf_for(timed.rule.path()).add(timed);
}

void HttpRules::add_on_actions(const TimedRule& timed) {
  const Protocol protocol = timed.rule.action()->protocol();
  regardless_.all.add(timed);
  by_protocol_[protocol].add(timed);
  if (protocol != Protocol::git || list_ == ListKind::allow)
    return leaf_for(timed.rule.path()).on_actions.push_back(&timed);
  // An endpoint has too many spellings to be told from the repository, so this takes all that lies below.
  for (const std::string& pattern : paths_of_repositories(timed.rule.path()))
    leaf_for(pattern).on_actions.push_back(&timed);
}

void HttpRules::seal() {
  regardless_.seal();
  pathless_.seal();
  with_path_.seal();
  for (auto& entry : by_protocol_) entry.second.seal();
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

HttpRules::Leaves HttpRules::covering_all(std::string_view pattern) const {
  // No node is named "*", so a rule's own * is matched only by another.
  const std::string_view fixed = without_rest(pattern);
  Leaves leaves{&pathless_};
  follow_segments(PathReading(fixed), !fixed.empty() && fixed.size() == pattern.size(), leaves);
  return leaves;
}

void HttpRules::improve(ProtocolMatch& match, std::uint16_t port) const {
  for (const auto& [protocol, table] : by_protocol_) {
    match[bit(protocol)] = longer_lived(match[bit(protocol)], rule_on(table, port));
  }
}

void HttpRules::add_action_rules(std::uint16_t port, std::string_view path,
                                 std::vector<const TimedRule*>& rules) const {
  if (by_protocol_.empty()) return;
  const auto take = [&](const PathReading& reading, bool of_repository) {
    for (const Leaf* leaf : covering(reading)) {
      for (const TimedRule* timed : leaf->on_actions) {
        const bool names_repository = list_ == ListKind::allow && timed->rule.action()->protocol() == Protocol::git;
        if (names_repository == of_repository && timed->rule.covers_port(port)) rules.push_back(timed);
      }
    }
  };
  const PathReading reading(path);
  take(reading, false);
  if (list_ == ListKind::deny || !by_protocol_.contains(Protocol::git)) return;
  if (const auto repository = repository_at(path, reading)) take(PathReading(*repository), true);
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
