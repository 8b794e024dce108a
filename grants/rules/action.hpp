#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// What a request does, as a reader in proxy/actions/ has found it.
namespace hallpass {

/// The KIND of an action: one for each reader.
enum class Protocol : std::uint8_t { git, graphql, mcp, model };
inline constexpr auto protocol_names = std::to_array<std::string_view>({"git", "graphql", "mcp", "model"});
using Protocols = std::bitset<protocol_names.size()>;
constexpr std::size_t bit(Protocol protocol) { return static_cast<std::size_t>(protocol); }

enum class Verb : std::uint8_t {
  git_fetch,
  git_push,
  git_delete,
  graphql_query,
  graphql_mutation,
  graphql_subscription,
  mcp_session,
  mcp_tool,
  mcp_resource,
  mcp_prompt,
  model_use,
  model_tool,
};

struct VerbInfo {
  Protocol protocol;
  std::string_view text;  ///< "git:push"
};

/// In the order of `Verb`.
inline constexpr auto verb_table = std::to_array<VerbInfo>({
    {Protocol::git, "git:fetch"},
    {Protocol::git, "git:push"},
    {Protocol::git, "git:delete"},
    {Protocol::graphql, "graphql:query"},
    {Protocol::graphql, "graphql:mutation"},
    {Protocol::graphql, "graphql:subscription"},
    {Protocol::mcp, "mcp:session"},
    {Protocol::mcp, "mcp:tool"},
    {Protocol::mcp, "mcp:resource"},
    {Protocol::mcp, "mcp:prompt"},
    {Protocol::model, "model:use"},
    {Protocol::model, "model:tool"},
});

inline const VerbInfo& info(Verb verb) { return verb_table[static_cast<std::size_t>(verb)]; }

// A request with more is `action_unreadable`, so that its record stays small.
inline constexpr std::size_t max_actions = 1000;
inline constexpr std::size_t max_action_name = 2048;

struct Action {
  Verb verb;
  /// For git, a branch without "refs/heads/", and any other ref in full. Empty for what only serves named actions, as
  /// a push's advertisement, an LFS upload and MCP's handshake do, and for `git:fetch`, which has no names.
  std::string name;
  /// A JSON object that `strict::Document` accepts, or empty. It is never recorded or stored.
  std::string arguments;

  /// "git:push=main"
  std::string text() const { return std::string(info(verb).text) + (name.empty() ? "" : "=") + name; }
};

/// By the text of a rule's conditions, braces included: for each action of a request, the letter of the `Truth` that
/// its arguments give them, or "-" if they were not tried.
using Conditions = std::map<std::string, std::string, std::less<>>;

/// What the readers made of one request.
struct Reading {
  Protocols tried;              ///< Those whose readers have seen it. One that finds it foreign adds no action.
  std::vector<Action> actions;  ///< Empty if it is `unreadable`.
  Protocols unreadable;         ///< Those that could not read it as exactly one list.
  std::string_view fault;       ///< Why not: a literal sentence for its sender, which quotes nothing of the request.
  /// The most model tokens that it may spend, or 0 if it asks no model. Its reply's usage settles them.
  std::uint64_t model_tokens = 0;
  /// The part of them that stands in for a maximum that it does not state. It can do without what a budget lacks of it.
  std::uint64_t assumed_tokens = 0;
  /// In hex. Set only for a request that is to be asked about.
  std::string target_sha256;
  std::string body_sha256;
  Conditions conditions;      ///< Those that are known already, and are not tried again.
  bool has_arguments = true;  ///< False once they have been dropped. Any other condition is then in doubt.
};

}  // namespace hallpass
