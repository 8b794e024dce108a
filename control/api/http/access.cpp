#include "control/api/http/access.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "audit/record/records.hpp"
#include "base/files/text_file.hpp"
#include "base/text/words.hpp"
#include "proxy/net/listener.hpp"
#include "proxy/net/socket.hpp"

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

}  // namespace

std::string_view bearer_token(const wire::RequestHead& head) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view field = head.find("Authorization").value_or("");
  if (lowered(field.substr(0, scheme.size())) != scheme) return {};
  return trimmed(field.substr(scheme.size()));
}

bool same_hash(const TokenHash& a, const TokenHash& b) { return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0; }

Result<std::pair<Descriptor, Endpoint>> listen_tcp(const Endpoint& address) {
  const Result<net::Listener> listener = net::listen_on(address);
  // What follows the semicolon is the mend for the proxy's own listeners.
  if (!listener) return std::unexpected(listener.error().substr(0, listener.error().find(';')));
  Descriptor socket(::fcntl(listener->descriptor.get(), F_DUPFD_CLOEXEC, 0));
  if (!socket) return std::unexpected(fmt::format("cannot listen on {}: no descriptor is left", address.text()));
  // Its connections do not end by net::Socket::close.
  net::set_reset_on_close(socket, false);
  return std::pair(std::move(socket), listener->endpoint);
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
  Result<TlsContext> tls = load_tls(listener.cert_file, listener.key_file);
  if (!tls) return std::unexpected(tls.error());
  loaded.tls = std::move(*tls);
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

Result<std::unique_ptr<Access>> Access::open(const config::Settings& settings, net::Loop& loop, audit::Log& log) {
  auto access = std::make_unique<Access>(loop, log);
  if (const auto& address = settings.admin_listener.address) {
    Result<AdminCredentials> credentials = AdminCredentials::load(settings.admin_listener);
    if (!credentials) return std::unexpected(credentials.error());
    access->credentials_ = std::move(*credentials);
    Result<Descriptor> socket = access->bind("admin.listen", *address);
    if (!socket) return std::unexpected(socket.error());
    access->admin_socket_ = std::move(*socket);
  }
  if (settings.metrics_listen) {
    Result<Descriptor> socket = access->bind("metrics.listen", *settings.metrics_listen);
    if (!socket) return std::unexpected(socket.error());
    access->metrics_socket_ = std::move(*socket);
  }
  return access;
}

Result<Descriptor> Access::bind(std::string_view key, const Endpoint& address) {
  auto bound = listen_tcp(address);
  if (!bound) return std::unexpected(fmt::format("{}; choose another address in {}", bound.error(), key));
  spdlog::info("{} is {}", key, bound->second.text());
  endpoints_.push_back(bound->second);
  return std::move(bound->first);
}

void Access::serve(const AdminApi& api, Duration request_timeout) {
  const auto handle = [&api](const AdminRequest& request, const Respond& respond) { api.handle(request, respond); };
  if (admin_socket_) {
    admin_ = std::make_unique<AdminHttp>(
        loop_, std::move(admin_socket_), handle, request_timeout,
        [this](const wire::RequestHead& head, AdminRequest& request) { return check_token(head, request); });
    admin_->set_tls(credentials_.tls);
  }
  if (metrics_socket_) {
    const auto refuse_bodies = [](const wire::RequestHead& head, AdminRequest&) -> std::optional<wire::LocalReply> {
      if (head.framing.has_body()) return problem(Reason::bad_request, "no call on this port takes a body");
      return std::nullopt;
    };
    metrics_ = std::make_unique<AdminHttp>(loop_, std::move(metrics_socket_), handle, request_timeout, refuse_bodies);
  }
}

void Access::reconfigure(AdminCredentials credentials, Duration request_timeout) {
  if (metrics_) metrics_->set_request_timeout(request_timeout);
  if (!admin_) return;
  credentials_.tokens = std::move(credentials.tokens);
  // The socket stays bound until a restart, so settings that were checked for another address cannot take its TLS away.
  if (credentials_.tls && credentials.tls) credentials_.tls = std::move(credentials.tls);
  admin_->set_tls(credentials_.tls);
  admin_->set_request_timeout(request_timeout);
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
