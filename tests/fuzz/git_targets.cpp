#include <algorithm>

#include "base/json/document.hpp"
#include "proxy/actions/reader.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

/// Each action with its arguments, or nothing if the request is unreadable.
std::optional<Texts> git_actions(std::string_view path, std::string_view query, const Pieces& body) {
  wire::RequestHead head;
  head.method = "POST";
  head.fields.push_back({"Content-Type", "application/vnd.git-lfs+json"});
  head.framing.kind = wire::Framing::Kind::chunked;
  const actions::Message message{head, path, query};
  const auto reader = actions::read_git(message);
  if (!reader) return Texts();
  std::string content;
  actions::Outcome outcome = reader->read(content, false);
  for (const std::string_view piece : body) {
    if (outcome && !*outcome) outcome = reader->read(content += piece, false);
  }
  if (outcome && !*outcome) outcome = reader->read(content, true);
  require(!outcome || outcome->has_value(), "a whole request has an outcome");
  if (const auto reply = reader->refusal({Reason::action_not_allowed, "No."}); reply && reply->status == 200) {
    std::size_t at = 0;
    while (const std::size_t size = std::stoul(reply->body.substr(at, 4), nullptr, 16)) at += size;
    require(at + 4 == reply->body.size(), "a report is packets and one flush");
  }
  if (!outcome) return std::nullopt;
  const std::vector<Action>& found = (*outcome)->actions;
  require(!found.empty() && found.size() <= max_actions, "git's request has a bounded number of actions");
  Texts texts;
  for (const Action& action : found) {
    require(action.name.size() <= max_action_name, "a name is bounded");
    require(action.arguments.empty() || strict::Document::parse(action.arguments).has_value(), "arguments are JSON");
    texts.push_back(action.text() + action.arguments);
  }
  for (std::string_view listed = (*outcome)->digested ? *(*outcome)->digested : std::string_view(); !listed.empty();) {
    const std::string_view line = take_until(listed, '\n');
    require(line.starts_with("push-option ") || content.contains(line), "the digest is of commands as they were sent");
  }
  return texts;
}

void git_push(std::string_view input) {
  constexpr std::string_view path = "/a/git-receive-pack";
  const auto at_once = git_actions(path, "", {input});
  require(at_once == git_actions(path, "", in_pieces(input)), "the pieces do not matter");
}

/// The input is "path?query|body".
void git_request(std::string_view input) {
  std::string_view query = take_until(input, '|');
  const std::string_view path = take_until(query, '?');
  const auto found = git_actions(path, query, {input});
  if (!path.contains("/git-receive-pack/") && !path.ends_with("/git-receive-pack")) return;
  require(!found || found == git_actions("/git-receive-pack", "", {input}), "receive-pack is read, or unreadable");
}

}  // namespace

Targets git_targets() {
  using namespace std::string_literals;
  const std::string command = std::string(40, '1') + " " + std::string(40, '0') + " refs/heads/x";
  const std::string push = "008b" + command + "\0report-status side-band-64k push-options"s + "00000007a=b0000PACK";
  const std::string certificate = "001bpush-cert\0report-status001ccertificate version 0.1\n0005\n0063"s + command +
                                  "\n0011-----BEGIN X\n0012push-cert-end\n0000";
  return {{"git_push",
           git_push,
           {push, certificate, "0000", "0034shallow " + std::string(40, 'a') + push},
           {"refs/for/", "refs/tags/", "object-format=sha256", "push-option ", "nonce ", "0000"}},
          {"git_request",
           git_request,
           {"/a.git/git-receive-pack|" + push, "/a/git-upload-pack?x|", R"(/a/info/lfs/locks/1/unlock|{"force":true})",
            R"(/a/info/lfs/objects/batch|{"operation":"upload","ref":{"name":"refs/heads/x"}})"},
           {"/git-receive-pack", "/info/refs", "/gitlab-lfs/", "service=", "%2f", ";"}}};
}

}  // namespace hallpass::fuzz
