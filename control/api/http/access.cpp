#include "control/api/http/access.hpp"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "audit/record/records.hpp"
#include "base/files/text_file.hpp"
#include "base/text/words.hpp"
#include "proxy/tls/contexts.hpp"

namespace hallpass::control {
namespace {

constexpr std::size_t shortest_token = 32;
constexpr std::size_t longest_token = 1024;
constexpr Duration refusal_interval = std::chrono::seconds(10);

Result<TokenHash> read_token(const std::filesystem::path& file) {
  const Result<std::string> text = read_text_file(file);
  if (!text) return std::unexpected(text.error());
  std::string_view token = *text;
  token = token.substr(0, token.find_last_not_of(" \t\n") + 1);
  const bool visible = std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; });
  // A task holds its token, so one that is pasted here by mistake must not become an operator's.
  if (!visible || token.size() < shortest_token || token.size() > longest_token || token.starts_with("hp_")) {
    return std::unexpected(
        fmt::format("{} must hold one word of {} to {} characters that is not a task's token; make one with: "
                    "openssl rand -hex 32",
                    file.native(), shortest_token, longest_token));
  }
  return hash_token(token);
}

Result<net::Listener> bind_port(std::string_view key, const Endpoint& address) {
  Result<net::Listener> listener = listen_tcp(address);
  if (!listener) return std::unexpected(fmt::format("{}; choose another address in {}", listener.error(), key));
  spdlog::info("{} is {}", key, listener->endpoint.text());
  return listener;
}

std::optional<wire::LocalReply> refuse_bodies(const wire::RequestHead& head, AdminRequest& /*request*/) {
  if (head.framing.has_body()) return bad_request("no call on this port takes a body");
  return std::nullopt;
}

}  // namespace

std::string_view bearer_token(const wire::RequestHead& head) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view field = head.find("Authorization").value_or("");
  if (lowered(field.substr(0, scheme.size())) != scheme) return {};
  return trimmed(field.substr(scheme.size()));
}

bool same_hash(const TokenHash& a, const TokenHash& b) { return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0; }

Result<net::Listener> listen_tcp(const Endpoint& address) {
  Result<net::Listener> listener = net::listen_on(address);
  // What follows the semicolon is the mend for the proxy's own listeners.
  if (!listener) listener.error() = listener.error().substr(0, listener.error().find(';'));
  return listener;
}

Result<AdminCredentials> AdminCredentials::load(const config::AdminListener& listener) {
  AdminCredentials loaded;
  for (const config::AdminListener::Token& token : listener.tokens) {
    const Result<TokenHash> hash = read_token(token.file);
    if (!hash) return std::unexpected(fmt::format("admin.tokens.{}: {}", token.name, hash.error()));
    if (const auto twin = std::ranges::find(loaded.tokens, *hash, &Token::hash); twin != loaded.tokens.end()) {
      return std::unexpected(
          fmt::format("admin.tokens: {} and {} are the same token; give each its own", twin->name, token.name));
    }
    loaded.tokens.push_back({token.name, *hash, token.scope});
  }
  if (listener.cert_file.empty()) return loaded;
  auto identity = tls::Identity::load(listener.cert_file, listener.key_file);
  if (!identity) return std::unexpected("admin.tls: " + identity.error());
  loaded.identity = std::move(*identity);
  return loaded;
}

const AdminCredentials::Token* AdminCredentials::find(std::string_view shown) const {
  const TokenHash hash = hash_token(shown);
  const Token* found = nullptr;
  for (const Token& token : tokens) {
    if (same_hash(token.hash, hash)) found = &token;
  }
  return found;
}

Result<AdminPorts> AdminPorts::open(const config::Settings& settings) {
  AdminPorts ports;
  if (const auto& address = settings.admin_listener.address) {
    Result<AdminCredentials> credentials = AdminCredentials::load(settings.admin_listener);
    if (!credentials) return std::unexpected(credentials.error());
    ports.credentials = std::move(*credentials);
    Result<net::Listener> listener = bind_port("admin.listen", *address);
    if (!listener) return std::unexpected(listener.error());
    ports.admin = std::move(*listener);
  }
  if (settings.metrics_listen) {
    Result<net::Listener> listener = bind_port("metrics.listen", *settings.metrics_listen);
    if (!listener) return std::unexpected(listener.error());
    ports.metrics = std::move(*listener);
  }
  return ports;
}

std::vector<Endpoint> AdminPorts::endpoints() const {
  std::vector<Endpoint> bound;
  if (admin) bound.push_back(admin->endpoint);
  if (metrics) bound.push_back(metrics->endpoint);
  return bound;
}

Access::Access(net::Loop& loop, audit::Log& log, const AdminHandler& handler, Descriptor unix_socket, AdminPorts ports,
               Duration request_timeout)
    : log_(log),
      credentials_(std::move(ports.credentials)),
      local_(loop, {.descriptor = std::move(unix_socket)}, {request_timeout}, handler),
      refusal_timer_(loop) {
  if (ports.admin) {
    admin_.emplace(loop, std::move(*ports.admin), AdminHttp::Settings{request_timeout, credentials_.identity}, handler,
                   std::bind_front(&Access::check_token, this));
  }
  if (ports.metrics) {
    metrics_.emplace(loop, std::move(*ports.metrics), AdminHttp::Settings{request_timeout}, handler, refuse_bodies);
  }
}

void Access::reconfigure(AdminCredentials credentials, Duration request_timeout) {
  local_.reconfigure({request_timeout});
  if (metrics_) metrics_->reconfigure({request_timeout});
  if (!admin_) return;
  credentials_.tokens = std::move(credentials.tokens);
  // The socket stays bound until a restart, so settings that were checked for another address cannot take its TLS away.
  if (credentials_.identity && credentials.identity) credentials_.identity = std::move(credentials.identity);
  admin_->reconfigure({request_timeout, credentials_.identity});
  admin_->end_streams();
}

std::optional<wire::LocalReply> Access::check_token(const wire::RequestHead& head, AdminRequest& request) {
  const std::string_view shown = bearer_token(head);
  if (const AdminCredentials::Token* token = credentials_.find(shown)) {
    request.actor = "token:" + token->name;
    request.scope = token->scope;
    return std::nullopt;
  }
  note_refusal(request.actor);
  wire::LocalReply reply = problem(401, name(shown.empty() ? Reason::token_missing : Reason::token_invalid),
                                   "send one of admin.tokens as \"Authorization: Bearer TOKEN\"");
  reply.fields.emplace_back("WWW-Authenticate", R"(Bearer realm="hallpass admin")");
  return reply;
}

/// The first is recorded at once and those that follow are counted, so that guessing cannot fill the log.
void Access::note_refusal(const std::string& client) {
  ++refusals_;
  last_refused_ = client;
  if (!counting_refusals_) record_refusals();
}

void Access::record_refusals() {
  counting_refusals_ = refusals_ > 0;
  if (!counting_refusals_) return;
  log_.enter(audit::server_record("admin_refused", fmt::format("calls without a valid token: {}, the last from {}",
                                                               std::exchange(refusals_, 0), last_refused_)));
  refusal_timer_.after(refusal_interval, [this] { record_refusals(); });
}

}  // namespace hallpass::control
