#include "control/replies.hpp"

#include <boost/json/serialize.hpp>

#include "grants/json.hpp"

namespace hallpass::control {

wire::LocalReply json_reply(int status, const boost::json::object& body) {
  return {.status = status,
          .content_type = "application/json",
          .body = boost::json::serialize(body) + '\n',
          .fields = {{"Cache-Control", "no-store"}}};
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
  if (status == 429 || status == 503) reply.fields.emplace_back("Retry-After", "1");
  return reply;
}

wire::LocalReply problem(Reason reason, std::string detail) {
  return problem(info(reason).status, name(reason), std::move(detail));
}

wire::LocalReply not_found(std::string detail) { return problem(404, "not_found", std::move(detail)); }

boost::json::object grant_view(const Grant& grant, Instant now) {
  if (grant.state_at(now) == grant.state) return to_json(grant);
  Grant lapsed = grant;
  lapsed.state = grant.state_at(now);
  lapsed.ended_at = grant.expires_at;
  return to_json(lapsed);
}

}  // namespace hallpass::control
