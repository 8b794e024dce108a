#include "cli/console/site.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "cli/commands/grants/lockdown.hpp"
#include "cli/commands/run/directory.hpp"
#include "control/api/admin_route.hpp"
#include "control/api/http/access.hpp"

namespace hallpass::cli {
namespace {

using control::problem;

struct Asset {
  std::string_view path;
  std::string_view text;
};

constexpr std::array assets{
#include "console_files.inc"
};

constexpr std::string_view session_path = "/session";
constexpr std::string_view events_path = "/v1/events";
/// A call that waits for the server is looked at this often, so that it holds up no other.
constexpr Duration relay_pause{2};

/// What the page does, and no more: a stolen session can neither issue a grant nor learn a token.
constexpr auto relayed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"GET", "/v1/grants"},
    {"DELETE", "/v1/grants/*"},
    {"POST", "/v1/grants/*/suspend"},
    {"POST", "/v1/grants/*/resume"},
    {"GET", "/v1/approvals"},
    {"POST", "/v1/approvals/*/approve"},
    {"POST", "/v1/approvals/*/reject"},
    {"GET", "/v1/lockdown"},
    {"POST", "/v1/lockdown"},
    {"DELETE", "/v1/lockdown"},
});

/// Trusted Types without a policy turns every assignment of markup into an error.
constexpr std::string_view content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view path_of(std::string_view target) { return target.substr(0, target.find('?')); }

const Asset* find_asset(std::string_view method, std::string_view path) {
  const auto found = std::ranges::find(assets, path == "/" ? "/index.html" : path, &Asset::path);
  return found != assets.end() && (method == "GET" || method == "HEAD") ? &*found : nullptr;
}

std::string media_type(std::string_view path) {
  if (path.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (path.ends_with(".css")) return "text/css; charset=utf-8";
  return path.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

wire::LocalReply guarded(wire::LocalReply reply) {
  reply.fields.emplace_back("Content-Security-Policy", content_policy);
  reply.fields.emplace_back("X-Content-Type-Options", "nosniff");
  reply.fields.emplace_back("Referrer-Policy", "no-referrer");
  reply.fields.emplace_back("Cross-Origin-Opener-Policy", "same-origin");
  reply.fields.emplace_back("Cross-Origin-Resource-Policy", "same-origin");
  return reply;
}

bool shows(const wire::RequestHead& head, const std::optional<TokenHash>& secret) {
  return secret && control::same_hash(*secret, hash_token(control::bearer_token(head)));
}

wire::LocalReply server_refused(std::string detail) {
  return guarded(problem(502, "server_refused", std::move(detail)));
}

bool is_relayed(const control::AdminRequest& request) {
  // The path is matched as the server will read it, with its escapes undone.
  const Result<control::Target> target = control::parse_target(request.target);
  return target && std::ranges::any_of(relayed, [&](const auto& route) {
           return route.first == request.method && control::match_route(route.second, target->path).has_value();
         });
}

net::Task<control::Piece> next_events(http::Exchange& events) {
  control::Piece piece;
  piece.last = !events.advance({});
  piece.text.swap(events.reply().body);
  piece.more = !piece.text.empty();
  co_return piece;
}

}  // namespace

ConsoleSite::ConsoleSite(const std::filesystem::path& state_dir, bool of_run, std::uint16_t port,
                         std::string_view link_code, FleetFeed* fleet)
    : server_(state_dir),
      run_(of_run ? state_dir : ""),
      port_(std::to_string(port)),
      fleet_(fleet),
      link_(hash_token(link_code)),
      link_ends_(std::chrono::steady_clock::now() + link_life) {}

/// A name that has been rebound to loopback shows in Host, and another site's page in Origin.
bool ConsoleSite::is_from_own_page(const wire::RequestHead& head) const {
  const std::string host(head.find("Host").value_or(""));
  if (host != "127.0.0.1:" + port_ && host != "localhost:" + port_) return false;
  const std::optional<std::string_view> origin = head.find("Origin");
  return origin ? *origin == "http://" + host : head.method == "GET" || head.method == "HEAD";
}

std::optional<wire::LocalReply> ConsoleSite::admit(const wire::RequestHead& head, control::AdminRequest& request) {
  if (!is_from_own_page(head)) {
    return guarded(problem(403, "foreign_origin", "the console answers only its own page, at the link's address"));
  }
  if (head.framing.has_body()) return guarded(problem(Reason::bad_request, "no call of the console takes a body"));
  const std::string_view path = path_of(request.target);
  if (find_asset(request.method, path) != nullptr) return std::nullopt;
  if (std::chrono::steady_clock::now() >= link_ends_) link_.reset();
  if (shows(head, path == session_path ? link_ : session_)) return std::nullopt;
  return guarded(problem(401, name(Reason::token_invalid),
                         "this link has been used or has expired; run `hallpass console` again for a new one"));
}

net::Task<control::Answer> ConsoleSite::handle(net::Fiber& fiber, const control::AdminRequest& request) {
  const std::string_view path = path_of(request.target);
  if (const Asset* asset = find_asset(request.method, path)) {
    co_return guarded(control::text_reply(media_type(asset->path), std::string(asset->text)));
  }
  if (request.method == "POST" && path == session_path) co_return guarded(open_session());
  if (!run_.empty()) {
    if (run_state(run_) != RunState::live) co_return guarded(problem(410, "run_ended", "the run has ended"));
    const bool on = request.method == "POST";
    if (path == "/v1/lockdown" && (on || request.method == "DELETE")) co_return co_await switch_for_run(fiber, on);
  }
  if (request.method != "GET" || path != events_path) co_return co_await relay(fiber, request);
  if (fleet_ != nullptr) co_return control::Answer(fleet_->stream(request.target.contains("after=")));
  co_return co_await relay_events(fiber, request);
}

/// The page keeps the token and sends it in a field. A cookie would also go to every other port of 127.0.0.1.
wire::LocalReply ConsoleSite::open_session() {
  const std::string token = new_token();
  link_.reset();
  session_ = hash_token(token);
  std::fputs("The link has been opened, and works no more.\n", stderr);
  return control::json_reply(200, {{"token", token}});
}

/// A run has no lockdown but that of its state directory.
net::Task<control::Answer> ConsoleSite::switch_for_run(net::Fiber& fiber, bool on) {
  const auto job = [state_dir = run_.parent_path().parent_path(), on] { return switch_lockdown(state_dir, on); };
  const AdminAnswer answer = co_await switching_.run(fiber, job);
  co_return answer ? guarded(control::json_reply(200, *answer)) : server_refused(answer.error().what());
}

net::Task<control::Answer> ConsoleSite::relay(net::Fiber& fiber, const control::AdminRequest& request) const {
  if (!is_relayed(request)) co_return guarded(control::not_found("the console has no such call"));
  // No call of the console has a body, so an approval's duration comes in the query.
  constexpr std::string_view with_duration = "?for=";
  const std::size_t mark = request.target.find(with_duration);
  std::optional<boost::json::object> body;
  if (mark != std::string::npos) body.emplace()["for"] = request.target.substr(mark + with_duration.size());
  http::Exchange call(server_.request(request.method, request.target.substr(0, mark), body));
  while (call.advance({})) co_await net::pause(fiber, relay_pause);
  if (const auto& fault = call.fault()) co_return server_refused(server_.explain(*fault));
  const AdminAnswer answer = answer_in(call.reply());
  co_return answer ? guarded(control::json_reply(200, *answer)) : server_refused(answer.error().what());
}

net::Task<control::Answer> ConsoleSite::relay_events(net::Fiber& fiber, const control::AdminRequest& request) const {
  http::Request call = server_.request("GET", request.target);
  const auto deadline = std::chrono::steady_clock::now() + std::exchange(call.patience, {});
  const auto events = std::make_shared<http::Exchange>(std::move(call));
  while (events->advance({}) && events->reply().status == 0 && std::chrono::steady_clock::now() < deadline) {
    co_await net::pause(fiber, relay_pause);
  }
  if (const auto& fault = events->fault()) co_return server_refused(server_.explain(*fault));
  if (events->reply().status != 200) co_return server_refused("the server did not open the stream of events");
  co_return control::Answer([events](net::Fiber&) { return next_events(*events); });
}

}  // namespace hallpass::cli
