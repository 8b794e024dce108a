#include "control/api/replies.hpp"

#include <boost/json/serialize.hpp>

#include "control/credentials/environment.hpp"
#include "control/grants/grant_service.hpp"
#include "grants/terms/json.hpp"
#include "proxy/gate/registry.hpp"

namespace hallpass::control {

wire::LocalReply text_reply(std::string content_type, std::string body) {
  return {.content_type = std::move(content_type), .body = std::move(body), .fields = {{"Cache-Control", "no-store"}}};
}

wire::LocalReply json_reply(int status, const boost::json::object& body) {
  wire::LocalReply reply = text_reply("application/json", boost::json::serialize(body) + '\n');
  reply.status = status;
  return reply;
}

wire::LocalReply page_reply(boost::json::array items, std::optional<std::uint64_t> next) {
  boost::json::object body;
  body["items"] = std::move(items);
  body["next"] = nullptr;
  if (next) body["next"] = std::to_string(*next);
  return json_reply(200, body);
}

wire::LocalReply problem(int status, std::string_view reason, std::string detail, const boost::json::object& more) {
  // A detail quotes the request, where someone may have put a token in place of an id.
  mask_tokens(detail);
  boost::json::object body = more;
  body["status"] = status;
  body["reason"] = reason;
  body["detail"] = detail;
  wire::LocalReply reply = json_reply(status, body);
  reply.content_type = "application/problem+json";
  reply.fields.emplace_back("Hallpass-Reason", reason);
  if (status == 407) reply.fields.emplace_back("Proxy-Authenticate", R"(Basic realm="hallpass")");
  if (status == 429 || status == 503) reply.fields.emplace_back("Retry-After", "1");
  return reply;
}

wire::LocalReply problem(Reason reason, std::string detail) {
  return problem(info(reason).status, name(reason), std::move(detail));
}

wire::LocalReply bad_request(std::string detail) { return problem(Reason::bad_request, std::move(detail)); }

wire::LocalReply not_found(std::string detail) { return problem(404, "not_found", std::move(detail)); }

boost::json::object grant_view(const Grant& grant, Instant now) {
  if (grant.state_at(now) == grant.state) return to_json(grant);
  Grant lapsed = grant;
  lapsed.state = grant.state_at(now);
  lapsed.ended_at = grant.expires_at;
  return to_json(lapsed);
}

boost::json::object grant_view(const Grant& grant, const Usage& usage, Instant now) {
  const Spending spent = usage.spending();
  boost::json::object used{{"requests", spent.requests},
                           {"bytes_up", spent.bytes_up},
                           {"bytes_down", spent.bytes_down},
                           {"model_tokens", spent.model_tokens}};
  boost::json::object& uses = used["uses"].emplace_object();
  for (const auto& [rule, count] : spent.uses) uses[rule] = count;
  boost::json::object view = grant_view(grant, now);
  view["used"] = std::move(used);
  return view;
}

boost::json::object grant_view(const PublishedGrant& known, Instant now) {
  boost::json::object view = grant_view(known.grant, *known.usage, now);
  if (known.abridged) view["abridged"] = true;
  return view;
}

void add_credentials(boost::json::object& view, const GrantService& grants, const Grant& grant, std::string_view token,
                     std::string_view authority) {
  const std::string url = proxy_url(grant.task, token, authority);
  view["token"] = token;
  view["proxy_url"] = url;
  add_outfit(view, grants, grant, url);
}

void add_outfit(boost::json::object& view, const GrantService& grants, const Grant& grant, const std::string& url) {
  if (!grants.outfitter().ca.empty()) view["ca"] = grants.outfitter().ca;
  const Outfit outfit = grants.outfitter().outfit(grants.lineage(grant.id));
  boost::json::object& env = view["env"].emplace_object();
  for (const auto& [variable, value] : proxy_environment(url, outfit)) env[variable] = value;
}

}  // namespace hallpass::control
