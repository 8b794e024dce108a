#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/inspect/inspection.hpp"
#include "proxy/inspect/recompressor.hpp"
#include "proxy/wire/http_body.hpp"

namespace hallpass::inspect {

/// Watches one request and its reply for secrets, for the task's token and for executables.
class Screen {
 public:
  /// `token` has the spellings of the token that the client showed, and must outlive the screen.
  Screen(std::shared_ptr<const Inspection> inspection, const Destination& destination,
         const std::vector<std::string>& token);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  /// Screens a head as it will be forwarded. False if it holds a secret that belongs to other hosts.
  bool pass_request_head(std::string& head);
  wire::ContentFilter& request_filter(const wire::RequestHead& head);
  /// Whether the request's body was stopped for such a secret.
  bool stopped_a_secret() const { return request_.stopped; }

  /// Masks the head that starts at `from`.
  void pass_reply_head(std::string& out, std::size_t from) const { mask(out, echoes_, from); }
  /// The filter for this reply's body. Null if it is encoded so that an echoed secret could not be found.
  wire::ContentFilter* reply_filter(const wire::ReplyHead& head);
  bool changes_reply_length() const { return reply_.recompressor != nullptr; }
  /// What the origin could echo, so that the same can be masked after an upgrade.
  const Needles& echoes() const { return echoes_; }

  bool saw_token() const { return token_in_head_ || request_.sieve.has_masked(); }
  bool saw_executable() const;

 private:
  struct Filter final : wire::ContentFilter {
    Filter(const Needles& to_mask, const Needles& to_refuse) : masked(to_mask), refused(to_refuse) {}
    bool pass(std::string_view content, std::string& out) override;
    bool finish(std::string& out, std::string& trailers) override;
    bool satisfied() const override;

    const Needles& masked;
    const Needles& refused;
    Sieve sieve{masked, refused};
    std::unique_ptr<Recompressor> recompressor;
    std::string first_bytes;
    bool stopped = false;
  };

  std::shared_ptr<const Inspection> inspection_;
  Needles token_;
  Needles foreign_;
  Needles echoes_;
  const Needles none_;
  Filter request_{token_, foreign_};
  Filter reply_{echoes_, none_};
  bool token_in_head_ = false;
};

}  // namespace hallpass::inspect
