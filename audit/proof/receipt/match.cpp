#include "audit/proof/receipt/match.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "audit/proof/verify.hpp"
#include "base/text/json_fields.hpp"

namespace hallpass::audit {
namespace {

using Requests = std::vector<const ProvenRequest*>;

std::string_view digest_in(const ProvenRequest* request, std::string_view key) {
  return text_field(object_field(*request->decision, "facts"), key);
}

Requests those_with(Requests requests, std::string_view key, std::string_view bytes) {
  const std::string digest = to_hex(sha256(bytes));
  std::erase_if(requests, [&](const ProvenRequest* request) { return digest_in(request, key) != digest; });
  return requests;
}

/// What an editor or a shell does to a text unasked. It only explains a mismatch, and never excuses one.
std::string_view near_miss(const Requests& requests, const std::string& body) {
  const auto fits = [&](std::string_view bytes) { return !those_with(requests, "body_sha256", bytes).empty(); };
  const std::string_view text = body;
  if (text.starts_with("\uFEFF") && fits(text.substr(3))) return "without its byte order mark";
  if (text.ends_with('\n') && fits(text.substr(0, text.size() - (text.ends_with("\r\n") ? 2 : 1)))) {
    return "without the newline at its end";
  }
  if (fits(body + '\n')) return "with a newline at its end";
  const std::string bare = boost::replace_all_copy(body, "\r\n", "\n");
  if (fits(bare)) return "with LF for its line ends";
  if (fits(boost::replace_all_copy(bare, "\n", "\r\n"))) return "with CRLF for its line ends";
  return {};
}

/// A whole URL also names a host, which must then be the request's.
Requests those_aimed_at(Requests requests, std::string_view target) {
  if (target.starts_with('/') || !target.contains("://"))
    return those_with(std::move(requests), "target_sha256", target);
  const std::uint64_t usual_port = target.starts_with("https:") ? 443 : 80;
  target.remove_prefix(target.find("://") + 3);
  const std::string_view authority = target.substr(0, target.find_first_of("/?"));
  target.remove_prefix(authority.size());
  std::erase_if(requests, [&](const ProvenRequest* request) {
    std::string host(text_field(*request->decision, "host"));
    if (host.contains(':') && !host.starts_with('[')) host = fmt::format("[{}]", host);
    const std::uint64_t port = number_field(*request->decision, "port").value_or(0);
    return authority != fmt::format("{}:{}", host, port) && (authority != host || port != usual_port);
  });
  return those_with(std::move(requests), "target_sha256",
                    fmt::format("{}{}", target.starts_with('/') ? "" : "/", target));
}

}  // namespace

Result<Requests> match(const Proven& proven, const Claim& claim) {
  Requests requests;
  for (const ProvenRequest& request : proven.requests) {
    if (!digest_in(&request, "body_sha256").empty()) requests.push_back(&request);
  }
  if (requests.empty()) {
    return fault("the receipt has no digest to compare with; only a request that was held for an operator has one");
  }
  if (claim.target) {
    requests = those_aimed_at(std::move(requests), *claim.target);
    if (requests.empty()) return fault("the target is not that of a request in the receipt");
  }
  if (!claim.body) return requests;
  Requests matching = those_with(requests, "body_sha256", *claim.body);
  if (!matching.empty()) return matching;
  const std::string_view hint = near_miss(requests, *claim.body);
  return fault("the body, whose SHA-256 is {}, is not that of a request in the receipt{}", to_hex(sha256(*claim.body)),
               hint.empty() ? "" : fmt::format("; it would be {}", hint));
}

}  // namespace hallpass::audit
