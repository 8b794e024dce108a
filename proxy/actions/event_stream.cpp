#include "proxy/actions/event_stream.hpp"

#include <algorithm>

namespace hallpass::actions {
namespace {

bool ends_event_line(char c) { return c == '\n' || c == '\r'; }

struct EventLine {
  std::string_view text;  ///< With its ending.
  std::string_view ending;
  std::optional<std::string_view> data;
};

EventLine take_event_line(std::string_view& event) {
  const auto size = static_cast<std::size_t>(std::ranges::find_if(event, ends_event_line) - event.begin());
  const std::string_view ending = event.substr(size, event.substr(size).starts_with("\r\n") ? 2 : 1);
  EventLine line{.text = event.substr(0, size + ending.size()), .ending = ending};
  std::string_view field = event.substr(0, size);
  event.remove_prefix(line.text.size());
  if (field.starts_with("\xef\xbb\xbf")) field.remove_prefix(3);  // A stream may start with a byte order mark.
  if (field == "data" || field.starts_with("data:")) {
    line.data = field.substr(std::min<std::size_t>(field.size(), field.starts_with("data: ") ? 6 : 5));
  }
  return line;
}

}  // namespace

/// Just past the first blank line, or npos.
std::size_t EventSplitter::event_end(std::string_view content) {
  const auto before = [&](std::size_t at) { return at == 0 ? last_ : content[at - 1]; };
  std::size_t end = std::string_view::npos;
  for (std::size_t at = 0; at < content.size(); ++at) {
    if (!ends_event_line(content[at]) || !ends_event_line(before(at))) continue;
    // The LF of a CRLF ends no second line. If its CR has ended an event, it goes on alone and at once.
    const bool within_event = at > 0 || !kept_.empty() || overlong_;
    if (content[at] == '\n' && before(at) == '\r' && within_event) continue;
    end = at + (content.substr(at).starts_with("\r\n") ? 2 : 1);
    break;
  }
  last_ = before(std::min(end, content.size()));
  return end;
}

std::optional<EventSplitter::Piece> EventSplitter::next(std::string_view& content) {
  if (given_) std::string().swap(kept_);
  given_ = false;
  if (content.empty()) return std::nullopt;

  const std::size_t end = event_end(content);
  const bool ended = end != std::string_view::npos;
  std::string_view text = content.substr(0, end);
  content.remove_prefix(text.size());
  const bool overlong = overlong_ || kept_.size() + text.size() > longest_;
  overlong_ = overlong && !ended;
  if (!ended && !overlong) {
    kept_.append(text);
    return std::nullopt;
  }
  if (!kept_.empty()) {
    text = kept_.append(text);
    given_ = true;
  }
  return Piece{text, !overlong};
}

std::string_view event_data(std::string_view event, std::string& storage) {
  std::string_view data;
  for (std::size_t count = 0; !event.empty();) {
    const EventLine line = take_event_line(event);
    if (!line.data) continue;
    if (++count == 2) storage = data;
    data = count == 1 ? *line.data : std::string_view(storage.append("\n").append(*line.data));
  }
  return data;
}

void append_event_with(std::string& out, std::string_view event, std::string_view data) {
  for (bool written = false; !event.empty();) {
    const EventLine line = take_event_line(event);
    if (!line.data) out.append(line.text);
    if (!line.data || written) continue;
    written = true;
    out.append(line.text.begin(), line.data->begin());
    for (const char c : data) {
      if (c == '\n') {
        out.append(line.ending).append("data: ");
      } else {
        out.push_back(c);
      }
    }
    out.append(line.ending);
  }
}

}  // namespace hallpass::actions
