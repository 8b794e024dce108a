#include "grants/rules/narrowest.hpp"

#include "grants/rules/action_pattern.hpp"
#include "grants/rules/git_endpoint.hpp"

namespace hallpass {
namespace {

/// `front` is the action or the method, if any.
std::optional<Rule> rule_at(std::string front, const Destination& destination, std::optional<std::string_view> path) {
  if (path && path->contains('*')) return std::nullopt;
  // Digits after an address and a slash would make a network.
  const bool needs_port =
      (destination.port != https_port && destination.port != http_port) || destination.host.address();
  front.append(front.empty() ? "" : " ").append(needs_port ? destination.text() : destination.host.text());
  if (path) front += path->size() <= 1 ? "/." : *path;
  Result<Rule> rule = Rule::parse(front, ListKind::allow);
  return rule ? std::optional(std::move(*rule)) : std::nullopt;
}

}  // namespace

std::optional<Rule> narrowest_rule(const Action& action, const Destination& destination, std::string_view path) {
  if (action.name.empty() && action.verb != Verb::git_fetch && action.verb != Verb::mcp_session) return std::nullopt;
  const Protocol protocol = info(action.verb).protocol;
  // One model is reached by several paths, to count tokens or to stream.
  if (protocol == Protocol::model) return rule_at(pattern_for(action), destination, std::nullopt);
  if (protocol == Protocol::git) {
    const std::optional<GitPath> parts = split_git_path(path);
    if (!parts || parts->repository.ends_with('/')) return std::nullopt;
    path = without_dot_git(parts->repository);
    if (path.ends_with(".git")) path = parts->repository;
  }
  return rule_at(pattern_for(action), destination, path);
}

std::optional<Rule> narrowest_rule(const Destination& destination, const std::optional<HttpLine>& line) {
  return line ? rule_at(std::string(line->method), destination, line->path) : rule_at("", destination, std::nullopt);
}

}  // namespace hallpass
