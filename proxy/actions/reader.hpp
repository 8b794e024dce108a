#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "grants/rules/action.hpp"
#include "proxy/wire/content_filter.hpp"
#include "proxy/wire/http_head.hpp"
#include "proxy/wire/http_reply.hpp"

// What every protocol's reader is. Readers do no I/O, and know no rule.
namespace hallpass::actions {

/// The most content that is read before a request is judged, both as it is sent and unpacked.
inline constexpr std::size_t max_content = std::size_t{32} * 1024 * 1024;

/// A request's head as it will be forwarded. It outlives its readers.
struct Message {
  const wire::RequestHead& head;
  std::string_view path;   ///< As sent, without the query.
  std::string_view query;  ///< As sent, without the "?".
};

struct Found {
  std::vector<Action> actions;     ///< None if the request turns out to be of another protocol.
  std::uint64_t model_tokens = 0;  ///< As in a Reading.
  /// What an approval's digest is taken of, if not the whole content.
  std::optional<std::string> digested;
  std::uint64_t assumed_tokens = 0;  ///< As in a Reading.
};

/// Nothing while more content is needed. The error is a Reading's `fault`.
using Outcome = std::expected<std::optional<Found>, std::string_view>;

struct Refused {
  Reason reason;
  std::string_view sentence;  ///< One line for people: what was refused, and what is allowed.
  /// The actions that are refused themselves, as `Action::text`. Empty if the reason concerns the whole request.
  std::span<const std::string> actions;
};

/// What a reader may ask and tell while it follows a reply. It outlives the reader's filter.
struct Oversight {
  /// Whether some arguments would let the task use this, at once or after asking. Without a name, whether all may be.
  std::function<bool(Verb, std::string_view name)> may_use;
  /// Tells what the request has cost in all. Without a call, it costs the `model_tokens` that it reserved.
  /// A later call can only raise the cost.
  std::function<void(std::uint64_t model_tokens)> settle;
  std::function<bool()> has_token_budget = [] { return true; };
};

/// Reads one request, and may follow its reply.
class Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  /// `content` is all of the body that has come, without its framing and Content-Encoding; `whole` if that is all.
  /// It is first called with none, and then with more until it has an outcome, which it must have once `whole`.
  /// The rest of the body then streams on unread. `content` lasts only for the call.
  virtual Outcome read(std::string_view content, bool whole) = 0;
  /// Whether it may have an outcome before the body's end. If not, it is only shown no content and then the whole.
  virtual bool streams() const { return false; }

  /// The refusal in the form that this protocol's clients show, or nothing for the usual one. Hallpass-Reason and the
  /// other usual fields are added. It is also asked after a `read` that failed.
  virtual std::optional<wire::LocalReply> refusal(const Refused& /*refused*/) const { return std::nullopt; }

  enum class Following : std::uint8_t { none, watches, rewrites };
  /// Asked after `read`. Unless it is `none`, the origin is asked for a reply that is not compressed.
  virtual Following following() const { return Following::none; }
  /// The filter for the final reply's body, which the reader owns, or null. It gets the content unpacked. Only one
  /// that `rewrites` may change it.
  virtual wire::ContentFilter* follow(const wire::ReplyHead& /*head*/, const Oversight& /*oversight*/) {
    return nullptr;
  }
  /// The bytes that it and its filter keep.
  virtual std::size_t held() const { return 0; }
};

// Each gives null if the head alone shows that no origin could take the request for one of its protocol.
std::unique_ptr<Reader> read_git(const Message& message);
std::unique_ptr<Reader> read_graphql(const Message& message);
std::unique_ptr<Reader> read_mcp(const Message& message);
std::unique_ptr<Reader> read_model(const Message& message);

/// In the order of `Protocol`.
inline constexpr std::array<std::unique_ptr<Reader> (*)(const Message&), protocol_names.size()> readers{
    read_git, read_graphql, read_mcp, read_model};

}  // namespace hallpass::actions
