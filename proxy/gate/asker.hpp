#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "grants/reason.hpp"

namespace hallpass {

/// What an approval names. All of it may be stored and recorded. Requests of one grant are identical if this is.
struct HeldRequest {
  std::string method;
  std::string host;
  std::uint16_t port = 0;
  std::string path;  ///< Empty for a tunnel, as the digests are.
  std::vector<std::string> actions;
  std::uint64_t more_actions = 0;  ///< Those for which `actions` has no room.
  std::string target_sha256;
  std::string body_sha256;

  bool is_tunnel() const { return path.empty(); }
  bool operator==(const HeldRequest&) const = default;
};

/// A part of a request that only its approver sees. It is masked, and safe for a terminal.
struct Excerpt {
  std::string of;  ///< An action, "query" or "body".
  std::string text;
  std::size_t bytes = 0;  ///< The size of the original.
  bool cut = false;
};

struct Question {
  std::string grant;
  HeldRequest request;
  std::vector<std::string> rules;  ///< The narrowest that cover what is asked about. Empty if no few rules can.
  std::vector<Excerpt> arguments;
};

/// The gate's way to an operator. Any thread may call it, and no call blocks.
class Asker {
 public:
  using Ticket = std::uint64_t;
  struct Outcome {
    Reason reason = Reason::approval_rejected;
    std::string approval;  ///< Its id. Empty if nobody was asked.
  };

  /// `done` is called once, on any thread, unless the server stops or `leave` comes first.
  virtual Ticket ask(Question question, std::function<void(Outcome)> done) = 0;
  /// `decided` is what became of the request without an answer, and the question is then withdrawn. Without it, the
  /// client has hung up, and the question stays for its next try.
  virtual void leave(Ticket ticket, std::optional<Reason> decided) = 0;

 protected:
  ~Asker() = default;
};

}  // namespace hallpass
