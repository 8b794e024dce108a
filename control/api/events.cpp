#include "control/api/events.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "audit/read/reader.hpp"
#include "audit/read/search.hpp"
#include "base/text/words.hpp"

namespace hallpass::control {
namespace {

using Steady = std::chrono::steady_clock;

constexpr std::size_t piece_size = std::size_t{128} << 10;
constexpr std::size_t scan_size = std::size_t{1} << 20;
constexpr Duration heartbeat = std::chrono::seconds(15);
constexpr std::array<std::string_view, 7> record_types{"decision", "close", "grant",   "policy",
                                                       "server",   "alert", "approval"};

struct Selection {
  std::uint64_t next = 0;          ///< The `seq` to go on from.
  std::vector<std::string> types;  ///< Empty: all.
  audit::Query query;
};

Result<std::uint64_t> parse_count(std::string_view text, std::string_view what) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  return std::unexpected(fmt::format("{} must be a whole number", what));
}

Result<void> start_after(Selection& selection, std::string_view text, std::string_view what, std::uint64_t written) {
  const Result<std::uint64_t> seq = parse_count(text, what);
  if (!seq) return std::unexpected(seq.error());
  if (*seq >= written) return std::unexpected(fmt::format("{} names a record that this log does not have", what));
  selection.next = *seq + 1;
  return {};
}

Result<void> read_parameter(Selection& selection, const std::string& key, const std::string& value,
                            std::uint64_t written) {
  if (value.empty()) return std::unexpected(fmt::format("?{}= needs a value", key));
  if (key == "after") return start_after(selection, value, "?after=", written);
  if (key == "last") {
    const Result<std::uint64_t> count = parse_count(value, "?last=");
    if (!count) return std::unexpected(count.error());
    selection.next = written - std::min(*count, written);
  } else if (key == "type") {
    for (const std::string_view type : split(value, ',')) {
      if (std::ranges::find(record_types, type) == record_types.end()) {
        return std::unexpected("?type= takes a list of decision, close, grant, policy, server, alert and approval");
      }
      selection.types.emplace_back(type);
    }
  } else if (key == "task") {
    selection.query.task = value;
  } else if (key == "verdict") {
    if (value != "allow" && value != "deny" && value != "error") {
      return std::unexpected("?verdict= must be allow, deny or error");
    }
    selection.query.verdict = value;
  } else if (key == "reason") {
    if (!parse_reason(value)) return std::unexpected("?reason= must name a reason, such as host_not_allowed");
    selection.query.reason = value;
  } else if (key == "host") {
    Result<Rule> rule = Rule::parse(value, ListKind::deny);
    if (!rule) return std::unexpected("?host=: " + rule.error());
    selection.query.host = std::move(*rule);
  } else {
    return std::unexpected(
        fmt::format("unknown parameter \"{}\"; this call takes: after, last, type, task, verdict, reason, host", key));
  }
  return {};
}

Result<Selection> parse_selection(const Call& call, std::uint64_t written) {
  const auto& query = call.target.query;
  if (query.contains("after") && query.contains("last")) return std::unexpected("give ?after= or ?last=, not both");
  Selection selection{.next = written};
  for (const auto& [key, value] : query) {
    if (const auto read = read_parameter(selection, key, value, written); !read) return std::unexpected(read.error());
  }
  // A client that reconnects repeats its URL, so the field has the last word.
  if (const std::string& id = call.request.last_event_id; !id.empty()) {
    if (const auto read = start_after(selection, id, "Last-Event-ID", written); !read) {
      return std::unexpected(read.error());
    }
  }
  return selection;
}

/// One reader's place in the log.
class Cursor {
 public:
  Cursor(std::shared_ptr<const std::filesystem::path> directory, Selection selection)
      : directory_(std::move(directory)), selection_(std::move(selection)) {}

  /// Lines from `written` on may belong to a write that is yet to fail and be taken back.
  Piece read(std::uint64_t written) {
    Piece piece;
    // An id alone is no event. It moves the reader's place, also past what the filters have dropped.
    if (Steady::now() >= heartbeat_due_ && selection_.next > 0) {
      piece.text = fmt::format("id: {}\n\n", selection_.next - 1);
      heartbeat_due_ = Steady::now() + heartbeat;
    }
    if (selection_.next >= written) return piece;
    if (!reader_) {
      Result<audit::Reader> opened = audit::Reader::open(*directory_);
      if (!opened) return {.last = true};
      reader_.emplace(std::move(*opened)).seek(selection_.next);
    }
    piece.more = fill(piece.text, written);
    piece.last = !reader_->error().empty();
    // A reader does not see what is written after it has met the end.
    if (!piece.more) reader_.reset();
    return piece;
  }

 private:
  /// True if it stopped only because it has done enough for one turn.
  bool fill(std::string& text, std::uint64_t written) {
    for (std::size_t scanned = 0; scanned < scan_size && text.size() < piece_size;) {
      const std::optional<std::string_view> line = reader_->next();
      if (!line) return false;
      scanned += line->size() + 1;
      const std::optional<audit::Head> head = audit::parse_head(*line);
      if (!head) continue;
      if (head->seq >= written) return false;
      selection_.next = head->seq + 1;
      if (wants(head->type, *line)) text += fmt::format("id: {}\ndata: {}\n\n", head->seq, *line);
      if (selection_.next == written) return false;
    }
    return true;
  }

  bool wants(std::string_view type, std::string_view line) const {
    const std::vector<std::string>& types = selection_.types;
    return (types.empty() || std::ranges::find(types, type) != types.end()) && audit::matches(selection_.query, line);
  }

  std::shared_ptr<const std::filesystem::path> directory_;
  Selection selection_;
  std::optional<audit::Reader> reader_;
  Steady::time_point heartbeat_due_;
};

}  // namespace

Events::Events(AdminApi& api, net::Loop& loop, std::filesystem::path log_directory)
    : loop_(loop), directory_(std::make_shared<const std::filesystem::path>(std::move(log_directory))) {
  api.add({"GET", "/v1/events", Scope::read, [this](const Call& call) { open_stream(call); }, true});
}

void Events::open_stream(const Call& call) {
  const audit::Log& log = call.api.grants.log();
  Result<Selection> selection = parse_selection(call, log.progress().written);
  if (!call.accept(selection)) return;
  if (static_cast<std::size_t>(directory_.use_count()) > max_event_streams) {
    return call.respond(problem(Reason::overloaded, fmt::format("{} event streams are open", max_event_streams)));
  }
  if (!reading_) reading_.emplace("events").start();
  const auto cursor = std::make_shared<Cursor>(directory_, std::move(*selection));
  call.request.stream([this, &log, cursor](std::function<void(Piece)> deliver) {
    reading_->loop().post([this, &log, cursor, deliver = std::move(deliver)]() mutable {
      // `deliver` owns the connection, so it is moved: it must not be destroyed on this thread.
      loop_.post([piece = cursor->read(log.progress().written), deliver = std::move(deliver)]() mutable {
        deliver(std::move(piece));
      });
    });
  });
}

}  // namespace hallpass::control
