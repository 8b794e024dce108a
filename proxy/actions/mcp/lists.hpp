#pragma once

#include "proxy/actions/event_stream.hpp"
#include "proxy/actions/reader.hpp"

namespace hallpass::actions::mcp {

/// The longest reply or event that is held to be filtered.
inline constexpr std::size_t max_list_size = std::size_t{8} * 1024 * 1024;

/// Takes out of a reply's lists what the task may not use, and leaves all other bytes. It knows a list by its shape,
/// because a resumed stream, and that of the old HTTP+SSE transport, answer requests that came another way.
class ListFilter final : public wire::ContentFilter {
 public:
  enum class Source : std::uint8_t {
    json,     ///< The answer to a request for a list.
    events,   ///< The same as an event stream.
    channel,  ///< The event stream of a GET, which mostly carries other things.
  };

  ListFilter(Source source, const Oversight& oversight) : source_(source), oversight_(oversight) {}

  wire::Passage pass(std::string_view content, std::string& out) override;
  wire::Passage finish(std::string& out, std::string& trailers) override;
  bool satisfied() const override { return false; }
  std::size_t held() const { return json_.capacity() + events_.held(); }

 private:
  /// Nothing if `text` may go on as it is.
  std::expected<std::optional<std::string>, Reason> filtered(std::string_view text) const;
  wire::Passage pass_event(std::string_view event, std::string& out) const;

  Source source_;
  const Oversight& oversight_;
  std::string json_;
  EventSplitter events_{max_list_size};
};

}  // namespace hallpass::actions::mcp
