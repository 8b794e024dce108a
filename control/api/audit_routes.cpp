// The admin routes that read the audit log.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "audit/read/reader.hpp"
#include "audit/read/search.hpp"
#include "audit/write/log.hpp"
#include "base/text/lexical.hpp"
#include "base/text/words.hpp"
#include "control/api/admin_route.hpp"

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
  if (const auto number = lexical::parse_number(text)) return *number;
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
  Cursor(const AdminApi& api, Selection selection)
      : seat_(api.stream_seat), directory_(api.log_directory), selection_(std::move(selection)) {}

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
      Result<audit::Reader> opened = audit::Reader::open(directory_);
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

  std::shared_ptr<const bool> seat_;
  std::filesystem::path directory_;
  Selection selection_;
  std::optional<audit::Reader> reader_;
  Steady::time_point heartbeat_due_;
};

/// Each stream reads the log's files at its reader's pace, so writers do nothing for it and a slow reader misses
/// nothing.
Answer open_stream(const Call& call) {
  AdminApi& api = call.api;
  Result<Selection> selection = parse_selection(call, api.log.progress().written);
  if (!selection) return bad_request(selection.error());
  if (static_cast<std::size_t>(api.stream_seat.use_count()) > max_event_streams) {
    return problem(Reason::overloaded, fmt::format("{} event streams are open", max_event_streams));
  }
  const auto cursor = std::make_shared<Cursor>(api, std::move(*selection));
  return Answer([&api, cursor](net::Fiber& fiber) {
    return api.disk.run(fiber, [&log = api.log, cursor] { return cursor->read(log.progress().written); });
  });
}

net::Task<Answer> stream_events(Call& call) { co_return open_stream(call); }

net::Task<Answer> show_checkpoint(Call& call) {
  co_return text_reply("text/plain; charset=utf-8", call.api.log.checkpoint());
}

net::Task<Answer> prove_consistency(Call& call) {
  const Result<TreeSizes> sizes = parse_consistency_query(call.target.query);
  if (!sizes) co_return bad_request(sizes.error());
  const auto prove = [&log = call.api.log, from = sizes->from, to = sizes->to] {
    const Result<std::vector<std::string>> proof = log.consistency_proof(from, to);
    if (!proof) return bad_request(proof.error());
    return json_reply(200, {{"from", from}, {"to", to}, {"proof", boost::json::array(proof->begin(), proof->end())}});
  };
  wire::LocalReply reply = co_await call.api.disk.run(call.fiber, prove);
  co_return reply;
}

}  // namespace

std::vector<Route> audit_routes() {
  using enum Freshness;
  return {
      {"GET", "/v1/events", Scope::read, local, stream_events, true},
      {"GET", "/v1/audit/checkpoint", Scope::read, local, show_checkpoint},
      {"GET", "/v1/audit/consistency", Scope::read, local, prove_consistency, true},
  };
}

}  // namespace hallpass::control
