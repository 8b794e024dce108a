// Which of git's services a request is for, by its head: gitprotocol-http(5).
#include <algorithm>

#include "base/text/url.hpp"
#include "grants/rules/git_endpoint.hpp"
#include "grants/rules/path.hpp"
#include "proxy/actions/git/commands.hpp"
#include "proxy/actions/git/lfs.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::actions::git {
namespace {

using Pieces = std::span<const PathReading::Piece>;

/// For a request whose head says all. git shows the usual refusal's text.
class ByHead final : public Reader {
 public:
  explicit ByHead(Outcome outcome) : outcome_(std::move(outcome)) {}
  Outcome read(std::string_view /*content*/, bool /*whole*/) override { return outcome_; }

 private:
  Outcome outcome_;
};

std::unique_ptr<Reader> doing(Verb verb) { return std::make_unique<ByHead>(Found{.actions = {Action{.verb = verb}}}); }

std::unique_ptr<Reader> misspelt() {
  return std::make_unique<ByHead>(
      std::unexpected("An origin could take it for a request of git, but git would not send it in this form."));
}

bool only_reads(const wire::RequestHead& head) {
  return (head.method == "GET" || head.method == "HEAD") && !head.framing.has_body();
}

/// Some routers match only a path's end, and others take an extension for a format.
bool names_service(std::string_view piece, std::string_view service) {
  return piece.substr(0, piece.find('.')).ends_with(service) || piece.ends_with(service);
}

/// Whether the query or the content's type names `service`, as some origins let them.
bool hints_at(const Message& message, std::string_view service) {
  for (std::string_view rest = message.query; !rest.empty();) {
    const std::string_view parameter = rest.substr(0, rest.find_first_of("&;"));
    rest.remove_prefix(std::min(rest.size(), parameter.size() + 1));
    const std::string text = lexical::lowered(percent_decoded(parameter).value_or(std::string(parameter)));
    if (text.ends_with(service) && (text.starts_with("service=") || !only_reads(message.head))) return true;
  }
  return std::ranges::any_of(message.head.fields, [service](const wire::Field& field) {
    return wire::equals_any_case(field.name, "content-type") && lexical::lowered(field.value).contains(service);
  });
}

bool may_be_last(Pieces from) {
  return from.front().may_end || std::ranges::all_of(from.subspan(1), &PathReading::Piece::optional);
}

/// The pieces from the first that is `name`, if an origin may see nothing before it.
Pieces next_is(Pieces pieces, std::string_view name) {
  while (!pieces.empty() && pieces.front().name != name && pieces.front().optional) pieces = pieces.subspan(1);
  return !pieces.empty() && pieces.front().name == name ? pieces : Pieces();
}

/// Whether some origin could find one of the smart protocol's or LFS's endpoints in these pieces.
bool resembles_endpoint(Pieces pieces, bool reads) {
  for (; !pieces.empty(); pieces = pieces.subspan(1)) {
    const std::string_view name = pieces.front().name;
    for (const auto& [suffix, service] : git_endpoints) {
      const bool is_posted = service == GitService::upload || service == GitService::receive;
      if (is_posted && !reads && names_service(name, suffix.substr(1))) return true;
    }
    if (name == "gitlab-lfs" && !next_is(pieces.subspan(1), "objects").empty()) return true;
    if (name != "info") continue;
    const Pieces refs = next_is(pieces.subspan(1), "refs");
    if ((!refs.empty() && may_be_last(refs)) || !next_is(pieces.subspan(1), "lfs").empty()) return true;
  }
  return false;
}

/// Whether a repository has this below "objects/": gitrepository-layout(5).
bool is_object_file(std::string_view below) {
  if (below == "info/packs" || below == "info/alternates" || below == "info/http-alternates") return true;
  const bool is_loose = (below.size() == 41 || below.size() == 65) && below[2] == '/' &&
                        below.find_first_not_of("0123456789abcdef/") == std::string_view::npos;
  return is_loose || below.starts_with("pack/pack-");
}

/// The dumb protocol's names are common ones, so they are never held against a request.
bool fetches_file(const Message& message, Pieces pieces) {
  if (!only_reads(message.head)) return false;
  std::string plain;
  for (const PathReading::Piece& piece : pieces) {
    if (!piece.optional) plain.append("/").append(piece.name);
    const auto path = piece.may_end || &piece == &pieces.back() ? split_git_path(plain) : std::nullopt;
    if (path && path->service == GitService::files && is_object_file(path->below)) return true;
  }
  // REST APIs have paths such as /commits/HEAD.
  const auto names_git = [](const wire::Field& field) {
    return wire::equals_any_case(field.name, "user-agent") &&
           (field.value.starts_with("git/") || field.value.starts_with("JGit/"));
  };
  return message.path.ends_with(".git/HEAD") ||
         (message.path.ends_with("/HEAD") && std::ranges::any_of(message.head.fields, names_git));
}

std::unique_ptr<Reader> read_advertisement(const Message& message) {
  if (!only_reads(message.head)) return misspelt();
  if (message.query == "service=git-receive-pack") return doing(Verb::git_push);
  const bool fetches = message.query.empty() || message.query == "service=git-upload-pack" ||
                       message.query == "service=git-upload-archive";
  return fetches ? doing(Verb::git_fetch) : misspelt();
}

/// Whether every origin ends the path where we do, and finds no other endpoint before this one, nor a push below it.
bool has_one_endpoint(const GitPath& path) {
  const PathReading below(std::string("/").append(path.below));
  const auto pushes = [](const PathReading::Piece& piece) { return piece.name.contains("git-receive-pack"); };
  if (std::ranges::any_of(below.pieces(), pushes)) return false;
  const PathReading repository(path.repository);
  return std::ranges::none_of(repository.pieces(), &PathReading::Piece::may_end) &&
         !resembles_endpoint(repository.pieces(), false);
}

std::unique_ptr<Reader> read_endpoint(const Message& message, const GitPath& path) {
  if (!has_one_endpoint(path)) return misspelt();
  if (path.service == GitService::advertisement) return read_advertisement(message);
  if (path.service != GitService::receive && hints_at(message, "receive-pack")) return misspelt();
  if (path.service == GitService::lfs) return read_lfs(message, path.below);
  if (message.head.method != "POST" || !message.query.empty()) return misspelt();
  return path.service == GitService::upload ? doing(Verb::git_fetch) : std::make_unique<Commands>();
}

}  // namespace
}  // namespace hallpass::actions::git

namespace hallpass::actions {

std::unique_ptr<Reader> read_git(const Message& message) {
  const PathReading reading(message.path);
  if (reading.unsafe()) return git::misspelt();
  const bool resembles = git::resembles_endpoint(reading.pieces(), git::only_reads(message.head));
  if (resembles) {
    const std::optional<GitPath> path = split_git_path(message.path);
    return path && path->service != GitService::files ? git::read_endpoint(message, *path) : git::misspelt();
  }
  if (git::hints_at(message, "git-receive-pack") || git::hints_at(message, "git-upload-pack")) return git::misspelt();
  return git::fetches_file(message, reading.pieces()) ? git::doing(Verb::git_fetch) : nullptr;
}

}  // namespace hallpass::actions
