#include "proxy/wire/http_grammar.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/beast/http/basic_parser.hpp>
// clang-format on
#include <type_traits>

#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {
namespace {

namespace http = boost::beast::http;
using Error = boost::beast::error_code;
using Text = boost::beast::string_view;

/// Beast's parser, keeping views into its input in place of copies. It never sees a body.
template <class Out>
class Splitter final : public http::basic_parser<std::is_same_v<Out, RequestHead>> {
 public:
  explicit Splitter(Out& out) : out_(out) {
    out_.fields.clear();
    this->header_limit(UINT32_MAX);  // head_length has applied ours.
    this->skip(true);
  }

  /// True if all of `text` was accepted. The head may go on after it.
  bool feed(std::string_view text) {
    Error error;
    const std::size_t used = this->put(boost::asio::const_buffer(text.data(), text.size()), error);
    return used == text.size() && (!error || error == http::error::need_more);
  }

 private:
  void on_request_impl(http::verb, Text method, Text target, int version, Error&) override {
    if constexpr (std::is_same_v<Out, RequestHead>) {
      out_.method = method;
      out_.target = target;
      out_.minor_version = version % 10;
    }
  }

  void on_response_impl(int status, Text phrase, int version, Error&) override {
    if constexpr (std::is_same_v<Out, ReplyHead>) {
      out_.status = status;
      out_.phrase = phrase;
      out_.minor_version = version % 10;
    }
  }

  void on_field_impl(http::field, Text name, Text value, Error&) override { out_.fields.push_back({name, value}); }

  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Error&) override {}
  std::size_t on_body_impl(Text, Error&) override { return 0; }
  void on_chunk_header_impl(std::uint64_t, Text, Error&) override {}
  std::size_t on_chunk_body_impl(std::uint64_t, Text, Error&) override { return 0; }
  void on_finish_impl(Error&) override {}

  Out& out_;
};

/// Beast would unfold such a line, into a buffer that is gone when it returns (RFC 9112 section 5.2).
bool has_folded_line(std::string_view text) {
  for (std::size_t end = text.find('\n'); end != text.npos && end + 1 < text.size(); end = text.find('\n', end + 1)) {
    if (is_blank(text[end + 1])) return true;
  }
  return false;
}

}  // namespace

bool split_head(std::string_view text, RequestHead& out) {
  Splitter splitter(out);
  return !has_folded_line(text) && splitter.feed(text) && splitter.is_done();
}

bool split_head(std::string_view text, ReplyHead& out) {
  if (has_folded_line(text)) return false;
  Splitter splitter(out);

  // Origins leave out the space before an empty phrase, and Beast insists on it.
  constexpr std::size_t code_end = std::string_view("HTTP/1.1 200").size();
  if (text.size() > code_end && text.substr(code_end).starts_with(crlf)) {
    std::array<char, code_end + 3> line{};
    std::ranges::copy(std::string_view(" \r\n"), std::ranges::copy(text.substr(0, code_end), line.begin()).out);
    const bool accepted = splitter.feed({line.data(), line.size()});
    out.phrase = {};
    if (!accepted) return false;
    text.remove_prefix(code_end + crlf.size());
  }
  return splitter.feed(text) && splitter.is_done();
}

}  // namespace hallpass::wire
