#include "tests/fuzz/strict_http.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>

namespace hallpass::fuzz::pedant {
namespace {

bool is_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return c > ' ' && c < 0x7f && !std::string_view("\"(),/:;<=>?@[\\]{}").contains(static_cast<char>(c));
  });
}

/// After the first fault, or the end of the bytes, every read yields nothing.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class Read>
  Stream all(const Read& read) {
    while (!rest_.empty() && going()) {
      Message message = read();
      if (going()) stream_.messages.push_back(std::move(message));
    }
    return std::move(stream_);
  }

  Message request() {
    constexpr std::string_view version = " HTTP/1.1";
    const std::string_view first = line();
    expect(first.ends_with(version) && std::ranges::count(first, ' ') == 2 && !first.contains('\t'));
    Message message{.start = std::string(first.substr(0, first.rfind(' ')))};
    expect(is_token(first.substr(0, first.find(' '))) && !message.start.ends_with(' '));
    message.fields = fields();
    expect(message.values("host").size() == 1);
    body(message);
    return message;
  }

  Message reply(bool to_head_request, bool closed) {
    const std::string_view first = line();
    expect(first.size() >= 13 && first.starts_with("HTTP/1.1 ") && first[12] == ' ');
    if (!going()) return {};
    Message message{.start = std::string(first.substr(9, 3)), .fields = fields()};
    const std::uint64_t status = number(message.start, 10);
    expect(status >= 100);
    if (status < 200 || status == 204 || status == 304 || to_head_request || body(message)) return message;
    message.body = take(rest_.size() + (closed ? 0 : 1));
    return message;
  }

 private:
  bool going() const { return !stream_.cut_short && !stream_.malformed; }

  void expect(bool holds) {
    if (going() && !holds) stream_.malformed = true;
  }

  std::string_view take(std::uint64_t size) {
    if (going() && size > rest_.size()) stream_.cut_short = true;
    if (!going()) return {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find("\r\n"));
    take(2);
    expect(std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; }));
    return going() ? text : std::string_view();
  }

  std::uint64_t number(std::string_view digits, std::uint64_t base) {
    expect(!digits.empty());
    std::uint64_t value = 0;
    for (const unsigned char c : digits) {
      const std::size_t digit = std::string_view("0123456789abcdef").find(static_cast<char>(std::tolower(c)));
      expect(digit < base && value <= (INT64_MAX - digit) / base);
      value = (value * base) + digit;
    }
    return going() ? value : 0;
  }

  Fields fields() {
    Fields all;
    for (std::string_view text = line(); !text.empty(); text = line()) {
      std::string name(text.substr(0, text.find(':')));
      expect(name.size() < text.size() && is_token(name));
      if (!going()) break;
      text.remove_prefix(std::min(text.find_first_not_of(" \t", name.size() + 1), text.size()));
      for (char& c : name) c = static_cast<char>(std::tolower(c));
      all.emplace_back(std::move(name), text.substr(0, text.find_last_not_of(" \t") + 1));
    }
    return all;
  }

  /// False if the message has no framing.
  bool body(Message& message) {
    const auto lengths = message.values("content-length");
    const auto codings = message.values("transfer-encoding");
    expect(lengths.size() + codings.size() <= 1);
    if (!lengths.empty()) message.body = take(number(lengths.front(), 10));
    if (codings.empty()) return !lengths.empty();
    expect(codings.front() == "chunked");
    while (const std::uint64_t size = number(line(), 16)) {
      message.body += take(size);
      expect(take(2) == "\r\n");
    }
    message.trailers = fields();
    return true;
  }

  std::string_view rest_;
  Stream stream_;
};

}  // namespace

std::vector<std::string> Message::values(std::string_view name) const {
  std::vector<std::string> found;
  for (const auto& [key, value] : fields) {
    if (key == name) found.push_back(value);
  }
  return found;
}

Stream read_requests(std::string_view bytes) {
  Reader reader(bytes);
  return reader.all([&] { return reader.request(); });
}

Stream read_replies(std::string_view bytes, bool to_head_request, bool closed) {
  Reader reader(bytes);
  return reader.all([&] { return reader.reply(to_head_request, closed); });
}

}  // namespace hallpass::fuzz::pedant
