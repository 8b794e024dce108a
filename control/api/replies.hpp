#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "grants/terms/grant.hpp"
#include "proxy/wire/http_reply.hpp"

namespace hallpass {
class PublishedGrant;
class Usage;
}  // namespace hallpass

// What the admin API and the task API answer with.
namespace hallpass::control {

class GrantService;

/// A 200 that no cache may keep.
wire::LocalReply text_reply(std::string content_type, std::string body);
wire::LocalReply json_reply(int status, const boost::json::object& body);
/// One page of a list. `next` is the cursor for the page after it.
wire::LocalReply page_reply(boost::json::array items, std::optional<std::uint64_t> next = std::nullopt);

/// An RFC 9457 problem document, with `more` as further members.
wire::LocalReply problem(int status, std::string_view reason, std::string detail, const boost::json::object& more = {});
wire::LocalReply problem(Reason reason, std::string detail);
wire::LocalReply bad_request(std::string detail);
wire::LocalReply not_found(std::string detail);

/// A grant with its state as of `now`.
boost::json::object grant_view(const Grant& grant, Instant now);
/// The same with `used`: what it and its descendants have taken from its budgets.
boost::json::object grant_view(const Grant& grant, const Usage& usage, Instant now);
boost::json::object grant_view(const PublishedGrant& known, Instant now);

/// Adds the token to a grant's view, with the proxy URL and the environment that carry it, and the CA if
/// inspection is enabled.
void add_credentials(boost::json::object& view, const GrantService& grants, const Grant& grant, std::string_view token,
                     std::string_view authority);

/// Adds the inspection CA, and the variables for a task whose proxy is at `url`.
void add_outfit(boost::json::object& view, const GrantService& grants, const Grant& grant, const std::string& url);

}  // namespace hallpass::control
