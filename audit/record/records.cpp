#include "audit/record/records.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <random>
#include <utility>

#include "base/text/escape.hpp"
#include "base/text/utf8.hpp"

namespace hallpass::audit {
namespace {

constexpr std::size_t longest_path = 1024;
constexpr std::size_t longest_method = 32;
constexpr std::size_t longest_host = 261;
/// For all actions together, and as much for their conditions.
constexpr std::size_t room_for_actions = std::size_t{32} * 1024;

/// A word at a time: whether `text` has only printable ASCII without a quote or backslash.
bool is_plain(std::string_view text) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  const auto has_special = [](std::uint64_t word) {
    const std::uint64_t outside = (word - ones * ' ') | (word + ones) | word;
    return ((outside | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones)) & ones * 0x80) != 0;
  };
  if (text.size() < 8) {
    return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
  }
  const auto word_at = [&](std::size_t at) {
    std::uint64_t word = 0;
    std::memcpy(&word, text.data() + at, 8);
    return word;
  };
  for (std::size_t at = 0; at + 8 < text.size(); at += 8) {
    if (has_special(word_at(at))) return false;
  }
  return !has_special(word_at(text.size() - 8));
}

/// Whether `text` takes at most `longest` bytes once it is escaped.
bool fits(std::string_view text, std::size_t longest) {
  return text.size() <= longest && (is_plain(text) || front_within(text, longest).size() == text.size());
}

/// Builds one record on the stack, where constant pieces cost a move each, and appends it to the batch in one go.
class Writer {
 public:
  explicit Writer(Batch& batch) : batch_(batch), start_(batch.text.size()) {}

  [[gnu::always_inline]] Writer& raw(std::string_view text) {
    if (text.size() > buffer_.size() - used_) [[unlikely]] {
      spill().append(text);
    } else {
      std::memcpy(buffer_.data() + used_, text.data(), text.size());
      used_ += text.size();
    }
    return *this;
  }

  Writer& number(std::uint64_t value) {
    if (buffer_.size() - used_ < 20) spill();
    used_ = static_cast<std::size_t>(std::to_chars(&buffer_[used_], buffer_.end(), value).ptr - buffer_.data());
    return *this;
  }

  /// Null if empty.
  Writer& string(std::string_view text) {
    if (text.empty()) return raw("null");
    raw("\"");
    if (is_plain(text)) {
      raw(text);
    } else {
      append_escaped(spill(), text);
    }
    return raw("\"");
  }

  /// Masks before it cuts, because the front of a token would no longer be recognised.
  Writer& string(std::string_view text, std::size_t longest) {
    if (fits(text, longest)) return string(text);
    std::string& front = scratch().assign(text.substr(0, longest + 256));
    mask_tokens(front);
    front.resize(front_within(front, longest).size());
    return string(front += "...");
  }

  template <class AddressOrEndpoint>
  Writer& address(const AddressOrEndpoint& value) {
    std::string& text = scratch();
    value.append_to(text);
    return raw("\"").raw(text).raw("\"");
  }

  template <class Range>
  Writer& addresses(const Range& values) {
    raw("[");
    for (const auto& value : values) (&value == values.data() ? *this : raw(",")).address(value);
    return raw("]");
  }

  Writer& instant(Instant value) {
    thread_local Instant cached = never;
    thread_local std::string text;
    if (value != cached || text.empty()) {
      text.clear();
      append_instant(text, cached = value);
    }
    return raw("\"").raw(text).raw("\"");
  }

  void finish() {
    raw("}\n").spill();
    mask_tokens(batch_.text, start_);
    ++batch_.count;
  }

  static std::string& scratch() {
    thread_local std::string text;
    text.clear();
    return text;
  }

 private:
  std::string& spill() { return batch_.text.append(buffer_.data(), std::exchange(used_, 0)); }

  Batch& batch_;
  std::size_t start_;
  std::size_t used_ = 0;
  std::array<char, 1024> buffer_;
};

std::string_view without_query(std::string_view path) {
  path = path.substr(0, path.find('?'));
  return path.substr(0, path.find('#'));
}

bool holds_token(std::string_view text) {
  if (!text.contains('_') && !text.contains('%')) return false;
  std::string& masked = Writer::scratch().assign(text);
  mask_tokens(masked);
  return masked != text;
}

bool holds_token(const Host& host) { return holds_token(host.text()); }

/// Whether the record's method or path is not the one that was decided on.
bool is_line_altered(const DecisionRecord& record) {
  const std::string_view path = record.path.substr(0, record.path.find('?'));
  const auto is_ascii = [](char c) { return static_cast<unsigned char>(c) < 0x80; };
  return !fits(record.method, longest_method) || !fits(path, longest_path) || path.contains('#') ||
         (!is_plain(path) && !std::ranges::all_of(path, is_ascii)) || holds_token(path);
}

bool is_utf8(std::string_view text) {
  while (const auto character = first_character(text)) text.remove_prefix(character->size);
  return text.empty();
}

/// Each is cut rather than some left out, so that none can be hidden behind others.
std::size_t longest_action(const Reading& reading) {
  std::size_t size = 0;
  for (const Action& action : reading.actions) size += action.name.size() + info(action.verb).text.size();
  return size <= room_for_actions / 2 ? 2 * max_action_name
                                      : std::max<std::size_t>(room_for_actions / reading.actions.size(), 96);
}

/// Gives whether the list is not the one that was decided on.
bool write_actions(Writer& out, const Reading& reading) {
  if (reading.actions.empty()) return false;
  const std::size_t longest = longest_action(reading);
  bool altered = false;
  for (const Action& action : reading.actions) {
    const std::string text = action.text();
    out.raw(&action == reading.actions.data() ? R"(,"actions":[)" : ",").string(text, longest);
    altered = altered || !fits(text, longest) || holds_token(text) || !is_utf8(text);
  }
  out.raw("]");
  return altered;
}

void write_protocols(Writer& out, Protocols protocols) {
  std::string_view before = "[";
  for (std::size_t at = 0; at < protocols.size(); ++at) {
    if (protocols[at]) out.raw(std::exchange(before, ",")).string(protocol_names[at]);
  }
  out.raw("]");
}

/// Gives whether there was room for all.
bool write_conditions(Writer& out, const Conditions& conditions) {
  std::size_t size = 0;
  out.raw("{");
  for (const auto& [text, letters] : conditions) {
    const bool first = size == 0;
    size += text.size() + letters.size();
    if (size > room_for_actions) break;
    out.raw(first ? "" : ",").string(text).raw(":").string(letters);
  }
  out.raw("}");
  return size <= room_for_actions;
}

void write_facts(Writer& out, const DecisionRecord& record, bool actions_altered) {
  const Facts& facts = record.facts;
  bool first = true;
  const auto key = [&](std::string_view name) -> Writer& {
    return out.raw(std::exchange(first, false) ? "\"" : ",\"").raw(name).raw("\":");
  };
  bool masked = facts.host_masked || (record.destination != nullptr && holds_token(record.destination->host));
  if (facts.machine != nullptr) {
    if (!facts.machine->addresses.empty()) key("own_addresses").addresses(facts.machine->addresses);
    if (!facts.machine->listeners.empty()) key("listeners").addresses(facts.machine->listeners);
  }
  if (facts.opening != nullptr) {
    const std::optional<Host>& server_name = facts.opening->server_name;
    key("tls").raw(facts.opening->tls ? "true" : "false");
    key("sni").string(server_name ? std::string_view(server_name->text()) : std::string_view());
    if (facts.opening->unreadable) key("sni_unreadable").raw("true");
    masked = masked || (server_name && holds_token(*server_name));
  }
  if (!facts.limit.empty()) key("limit").string(facts.limit);
  if (!facts.claimed_host.empty()) key("claimed_host").string(without_query(facts.claimed_host), longest_host);
  if (!facts.objection.empty()) key("objection").string(facts.objection);
  if (!facts.lookup.empty()) key("lookup").string(facts.lookup);
  if (!facts.secret.empty()) key("secret").string(facts.secret);
  if (!facts.upstream.empty()) key("upstream").string(facts.upstream);
  if (!facts.tunnel.empty()) key("tunnel").string(facts.tunnel);
  if (facts.model_api) key("model_api").raw("true");
  if (const Reading* reading = facts.reading) {
    if (reading->tried.any()) write_protocols(key("read"), reading->tried);
    if (reading->unreadable.any()) write_protocols(key("unreadable"), reading->unreadable);
    if (!reading->target_sha256.empty()) key("target_sha256").string(reading->target_sha256);
    if (!reading->body_sha256.empty()) key("body_sha256").string(reading->body_sha256);
  }
  if (facts.conditions != nullptr && !write_conditions(key("conditions"), *facts.conditions)) actions_altered = true;
  if (!facts.approval.empty()) key("approval").string(facts.approval);
  if (facts.actions_masked || actions_altered) key("actions_altered").raw("true");
  if (facts.line_masked || is_line_altered(record)) key("line_altered").raw("true");
  if (masked) key("masked").raw("true");
}

void write_hex(std::span<char> digits, std::uint64_t value) {
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit, value >>= 4) {
    *digit = "0123456789abcdef"[value & 15];
  }
}

std::uint64_t random_word() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

}  // namespace

DecisionIds::DecisionIds() : counter_(random_word()) {}

DecisionId DecisionIds::next(Instant now) {
  DecisionId id;
  write_hex(std::span(id.characters).first(12), static_cast<std::uint64_t>(now.time_since_epoch().count()));
  write_hex(std::span(id.characters).last(16), counter_++);
  return id;
}

void add(Batch& batch, const DecisionRecord& record) {
  Writer out(batch);
  out.raw(R"("type":"decision","id":)").string(record.id.text());
  out.raw(R"(,"decided_at":)").instant(record.decided_at);
  out.raw(R"(,"task":)").string(record.task);
  out.raw(R"(,"root_task":)").string(record.root_task);
  out.raw(R"(,"grant":)").string(record.grant);
  out.raw(R"(,"client":)").address(record.client);
  out.raw(R"(,"via":)").string(record.via);
  out.raw(R"(,"method":)").string(record.method, longest_method);
  if (record.destination != nullptr) {
    out.raw(R"(,"host":)").string(record.destination->host.text());
    out.raw(R"(,"port":)");
    // A DNS query has no port.
    record.destination->port != 0 ? out.number(record.destination->port) : out.raw("null");
  } else {
    out.raw(R"(,"host":null,"port":null)");
  }
  out.raw(R"(,"path":)").string(without_query(record.path), longest_path);
  const bool actions_altered = record.facts.reading != nullptr && write_actions(out, *record.facts.reading);
  out.raw(R"(,"addresses":)").addresses(record.addresses);
  const ReasonInfo& reason = info(record.reason);
  out.raw(R"(,"verdict":")").raw(reason.verdict).raw(R"(","reason":")").raw(reason.name);
  out.raw(R"(","rule":)").string(record.rule);
  if (record.would_deny != Reason::allowed) out.raw(R"(,"would_deny":)").string(name(record.would_deny));
  if (!record.approval.empty()) out.raw(R"(,"approval":)").string(record.approval);
  out.raw(R"(,"policy":)").string(record.policy);
  out.raw(R"(,"basis":[)");
  for (const std::uint64_t& seq : record.basis) (&seq == record.basis.data() ? out : out.raw(",")).number(seq);
  out.raw(R"(],"facts":{)");
  write_facts(out, record, actions_altered);
  out.raw("}");
  if (record.count > 0) out.raw(R"(,"count":)").number(record.count);
  out.finish();
}

void add(Batch& batch, const CloseRecord& record) {
  Writer out(batch);
  out.raw(R"("type":"close","decision":)").string(record.decision.text());
  out.raw(R"(,"task":)").string(record.task);
  out.raw(R"(,"peer":)");
  record.peer ? out.address(*record.peer) : out.raw("null");
  out.raw(R"(,"status":)");
  record.status > 0 ? out.number(static_cast<std::uint64_t>(record.status)) : out.raw("null");
  out.raw(R"(,"bytes_up":)").number(record.bytes_up);
  out.raw(R"(,"bytes_down":)").number(record.bytes_down);
  if (record.model_tokens > 0) out.raw(R"(,"model_tokens":)").number(record.model_tokens);
  out.raw(R"(,"duration_ms":)").number(static_cast<std::uint64_t>(std::max(record.duration, Duration()).count()));
  out.raw(R"(,"end":")").raw(name(record.end)).raw("\"");
  if (record.end == Reason::crashed) out.raw(R"(,"lower_bound":true)");
  out.finish();
}

}  // namespace hallpass::audit
