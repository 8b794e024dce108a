#include <fmt/core.h>

#include "base/text/words.hpp"
#include "config/load.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

constexpr std::size_t max_tokens = 256;

bool is_loopback(const Address& address) {
  return address.is_v4() ? address.bytes().front() == 127 : address == Address::parse("::1");
}

void read_scope(const Field& field, Scope& scope) {
  const auto text = field.text("read");
  if (!text) return;
  for (const Scope known : {Scope::read, Scope::issue, Scope::approve, Scope::admin}) {
    if (scope_name(known) != *text) continue;
    scope = known;
    return;
  }
  field.fail(fmt::format("{} is not a scope; write read, issue, approve or admin", quote(*text)));
}

void read_tokens(const Field& field, std::vector<AdminListener::Token>& tokens) {
  for (const Field& entry : field.entries()) {
    check_name(entry);
    AdminListener::Token& token = tokens.emplace_back();
    token.name = entry.key();
    entry.section({
        {"file", [&](const Field& f) { assign(token.file, f.path()); }},
        {"scope", [&](const Field& f) { read_scope(f, token.scope); }},
    });
    if (!entry.has("file") || !entry.has("scope")) {
      entry.fail("a token needs a file and a scope; write it like {file: ci.token, scope: issue}");
    }
  }
  if (tokens.size() > max_tokens) field.fail(fmt::format("there are too many tokens; keep to {}", max_tokens));
}

}  // namespace

void read_admin(const Field& field, Settings& settings) {
  AdminListener& listener = settings.admin_listener;
  field.section({
      {"group", [&](const Field& f) { assign(settings.admin_group, f.text("hallpass-admins")); }},
      {"listen", [&](const Field& f) { listener.address = f.parsed("127.0.0.1:9465", parse_listen_address); }},
      {"tls", [&](const Field& f) { read_tls_files(f, listener.cert_file, listener.key_file); }},
      {"tokens", [&](const Field& f) { read_tokens(f, listener.tokens); }},
  });
  if (!field.has("listen") && (field.has("tls") || field.has("tokens"))) {
    field.fail("tls and tokens are for a TCP listener alone; add \"listen: 127.0.0.1:9465\", or remove them");
  }
  if (!listener.address) return;
  if (!field.has("tokens")) {
    field.fail("listen needs bearer tokens; add \"tokens: {ci: {file: ci.token, scope: issue}}\"");
  }
  if (!is_loopback(listener.address->address) && !field.has("tls")) {
    field.fail(
        "tokens would cross the network in the clear; add \"tls: {cert_file: ..., key_file: ...}\", or listen "
        "on 127.0.0.1");
  }
}

void read_metrics(const Field& field, Settings& settings) {
  field.section({
      {"listen", [&](const Field& f) { settings.metrics_listen = f.parsed("127.0.0.1:9464", parse_listen_address); }},
  });
}

}  // namespace hallpass::config
