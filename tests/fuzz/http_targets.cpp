#include <algorithm>
#include <utility>

#include "proxy/http2/fields.hpp"
#include "proxy/wire/http_body.hpp"
#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/http_reply.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/fuzz/strict_http.hpp"

namespace hallpass::fuzz {
namespace {

using Kind = wire::Framing::Kind;

/// The reading side of a connection, driven as the proxy drives it.
class Source {
 public:
  explicit Source(Pieces pieces) : pieces_(std::move(pieces)) {}

  /// Empty if the input ends, or cannot be a head.
  std::string head(const auto& length_of) {
    for (std::size_t scanned = 0;;) {
      const auto length = length_of(input_, scanned);
      if (!length) return {};
      if (*length > 0) return take(*length);
      scanned = input_.size();
      if (!receive()) return {};
    }
  }

  /// Sends a body on to `out`, and its bare content to `content`. False unless it is whole.
  bool body(wire::Framing framing, bool chunked, wire::ContentFilter* filter, std::string& out, std::string& content) {
    wire::BodyCopier copier(framing, chunked, filter);
    wire::BodyCopier decoder(framing, false);
    while (!copier.done()) {
      if (input_.empty() && !receive()) return copier.finish_at_close(out).has_value();
      std::expected<std::size_t, Reason> used = std::min<std::uint64_t>(copier.verbatim(), input_.size());
      if (*used > 0 && next_ % 2 == 0) {
        out.append(input_, 0, *used);
        copier.skip(*used);
      } else {
        used = copier.copy(input_, out);
      }
      if (!used) return false;
      require(decoder.copy(take(*used), content) == used, "a body ends in one place, however it is sent on");
    }
    return true;
  }

 private:
  bool receive() {
    if (next_ == pieces_.size()) return false;
    input_ += pieces_[next_++];
    return true;
  }

  std::string take(std::size_t size) {
    std::string front = input_.substr(0, size);
    input_.erase(0, size);
    return front;
  }

  Pieces pieces_;
  std::size_t next_ = 0;
  std::string input_;
};

struct Decided {
  std::string start;
  std::string body;
  std::optional<Destination> destination;
  std::uint16_t default_port = 80;
  bool operator==(const Decided&) const = default;
};

struct Forwarded {
  std::vector<Decided> whole;
  std::string bytes;
  bool broke_off = false;  ///< In the body of one more.
};

/// A field that is ours to write, or meant for us, must never come from the peer.
void require_nothing_smuggled(const pedant::Message& message) {
  for (const auto& [name, value] : message.fields) {
    require(!name.starts_with("proxy-") && !name.starts_with("hallpass-"), "no field for or of the proxy passes");
    require(name != "upgrade" || value == "websocket", "no upgrade but WebSocket passes");
  }
  for (const auto& [name, value] : message.trailers) {
    require(name != "host" && name != "content-length" && name != "transfer-encoding" && name != "authorization",
            "a trailer cannot change the head");
  }
}

void require_read_as_decided(const Forwarded& forwarded, const pedant::Stream& read) {
  require(!read.malformed, "a strict reader accepts what is forwarded");
  require(read.messages.size() == forwarded.whole.size() && read.cut_short == forwarded.broke_off,
          "it finds as many messages as were decided");
  for (std::size_t i = 0; i < read.messages.size(); ++i) {
    const pedant::Message& message = read.messages[i];
    const Decided& decided = forwarded.whole[i];
    require(message.start == decided.start && message.body == decided.body, "each is the one that was decided");
    require(!decided.destination ||
                Destination::parse(message.values("host").front(), decided.default_port) == *decided.destination,
            "each names the host that was decided");
    require_nothing_smuggled(message);
  }
}

void require_same_bodies(const Forwarded& ours, const pedant::Stream& theirs) {
  for (std::size_t i = 0; i < std::min(ours.whole.size(), theirs.messages.size()); ++i) {
    require(ours.whole[i].body == theirs.messages[i].body, "where a strict reader accepts the input, it agrees");
  }
}

Forwarded forward_requests(Source client, const Destination* tunnel) {
  Forwarded out;
  wire::RequestHead head;
  for (;;) {
    const std::string text = client.head([](std::string_view input, std::size_t scanned) {
      return wire::head_length(input, scanned, wire::max_head_size);
    });
    if (text.empty() || !wire::parse_request_head(text, head)) return out;
    if (const auto token = wire::token_in(head.find("Proxy-Authorization")))
      require(!token->empty(), "a token is text");
    const auto target = tunnel != nullptr ? wire::tunnelled_target(head, *tunnel) : wire::proxy_target(head);
    if (!target || head.method == "CONNECT" || (tunnel != nullptr && target->destination != *tunnel)) return out;

    const bool rooted = !target->path.empty() && !target->path.starts_with('?');
    Decided decided{.start = std::string(head.method).append(rooted ? " " : " /").append(target->path),
                    .destination = target->destination,
                    .default_port = static_cast<std::uint16_t>(target->tls ? 443 : 80)};
    std::string request;
    wire::append_forwarded_request(request, head, *target);
    wire::set_field(request, "Authorization", "Bearer set-by-the-proxy");
    out.bytes += request;
    out.broke_off = !client.body(head.framing, head.framing.kind == Kind::chunked, nullptr, out.bytes, decided.body);
    if (out.broke_off) return out;
    out.whole.push_back(std::move(decided));

    std::string refusal;
    wire::append_refusal(refusal, Reason::host_not_allowed, &target->destination, "0", {});
    require(pedant::read_replies(refusal, false, false).messages.size() == 1, "a refusal is one reply");
  }
}

void requests(std::string_view input) {
  static const Destination tunnel = *Destination::parse("example.com:80");
  for (const Destination* inside : {static_cast<const Destination*>(nullptr), &tunnel}) {
    const Forwarded forwarded = forward_requests(Source({input}), inside);
    const pedant::Stream read = pedant::read_requests(forwarded.bytes);
    require_read_as_decided(forwarded, read);
    for (const pedant::Message& message : read.messages) {
      require(message.values("authorization") == Texts{"Bearer set-by-the-proxy"}, "a secret's field stands alone");
    }
    require_same_bodies(forwarded, pedant::read_requests(input));
    const Forwarded split = forward_requests(Source(in_pieces(input)), inside);
    require(split.whole == forwarded.whole && split.bytes == forwarded.bytes, "the reads' sizes change nothing");
  }
}

Forwarded forward_replies(Source origin, bool to_head_request, int client_minor_version) {
  Forwarded out;
  wire::ReplyHead head;
  for (;;) {
    const std::string text = origin.head(wire::reply_head_length);
    if (text.empty() || !wire::parse_reply_head(text, to_head_request, head)) return out;
    const bool unsized = head.framing.kind == Kind::chunked || head.framing.kind == Kind::until_close;
    const wire::Delivery delivery{unsized && client_minor_version > 0, !unsized, client_minor_version};
    wire::append_forwarded_reply(out.bytes, head, delivery);
    Decided decided{.start = std::to_string(head.status)};
    out.broke_off = !origin.body(head.framing, delivery.chunked, nullptr, out.bytes, decided.body);
    if (out.broke_off) return out;
    out.whole.push_back(std::move(decided));
    if (head.websocket || (unsized && !delivery.chunked)) return out;
  }
}

void replies(std::string_view input) {
  for (const auto& [to_head, minor_version] : {std::pair(false, 1), std::pair(false, 0), std::pair(true, 1)}) {
    const Forwarded split = forward_replies(Source(in_pieces(input)), to_head, minor_version);
    require_read_as_decided(split, pedant::read_replies(split.bytes, to_head, !split.broke_off));
    require_same_bodies(split, pedant::read_replies(input, to_head, true));
    require(forward_replies(Source({input}), to_head, minor_version).whole == split.whole,
            "the reads' sizes change nothing");
  }
}

class PassAll final : public wire::ContentFilter {
 public:
  wire::Passage pass(std::string_view content, std::string& out) override {
    out += content;
    seen_ += content.size();
    return {};
  }
  wire::Passage finish(std::string& /*out*/, std::string& /*trailers*/) override { return {}; }
  bool satisfied() const override { return seen_ > 8; }

 private:
  std::size_t seen_ = 0;
};

void chunks(std::string_view input) {
  const std::string head = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
  const auto forward = [&](Pieces pieces, wire::ContentFilter* filter) {
    Forwarded out{.bytes = head};
    Decided decided{.start = "PUT /"};
    out.broke_off = !Source(std::move(pieces)).body({Kind::chunked}, true, filter, out.bytes, decided.body);
    if (!out.broke_off) out.whole.push_back(std::move(decided));
    require_read_as_decided(out, pedant::read_requests(out.bytes));
    return out;
  };
  PassAll filter;
  const Forwarded forwarded = forward({input}, nullptr);
  require_same_bodies(forwarded, pedant::read_requests(head + std::string(input)));
  require(forward(in_pieces(input), nullptr).bytes == forwarded.bytes, "the reads' sizes change nothing");
  require(forward(in_pieces(input), &filter).whole == forwarded.whole, "a filter that passes all changes nothing");
}

pedant::Message only_message(const pedant::Stream& read) {
  require(read.messages.size() == 1 && !read.malformed && !read.cut_short, "a list of fields becomes one message");
  require(read.messages.front().values("content-length").empty(), "its framing is left to us");
  return read.messages.front();
}

/// The input is "name|value|name|value...".
void http2_fields(std::string_view input) {
  http2::FieldList fields;
  while (!input.empty()) {
    const std::string_view name = take_until(input, '|');
    fields.add(name, take_until(input, '|'));
  }
  if (const auto request = http2::request_text(fields)) {
    const std::string text = request->text + "\r\n";
    const pedant::Message read = only_message(pedant::read_requests(text));
    require(read.start == std::string(*fields.find(":method")).append(" ").append(*fields.find(":path")),
            "the request line is the pseudo-headers'");
    require(read.values("host").front() == fields.find(":authority").value_or(fields.find("host").value_or("")),
            "the host is the authority");
    wire::RequestHead head;
    if (const auto back = wire::parse_request_head(text, head) ? http2::request_fields(head) : std::nullopt) {
      require(back->find(":path") == fields.find(":path") && back->find(":method") == fields.find(":method") &&
                  !back->find("connection") && !back->find("transfer-encoding") && !back->find("host"),
              "the origin's list says the same");
    }
  }
  if (const auto reply = http2::reply_text(fields)) {
    const std::string text = reply->text + "\r\n";
    require(only_message(pedant::read_replies(text, false, true)).start == fields.find(":status"),
            "the status is kept");
    wire::ReplyHead head;
    if (wire::parse_reply_head(text, false, head)) {
      require(http2::reply_fields(head).find(":status") == fields.find(":status"), "the client's list says the same");
    }
  }
  if (const auto trailers = http2::trailer_text(fields)) {
    const std::string end = "0\r\n" + *trailers + "\r\n";
    const pedant::Message read =
        only_message(pedant::read_replies("HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n" + end, false, false));
    require(http2::trailer_fields(end).size() == read.trailers.size(), "trailers keep their number");
  }
}

}  // namespace

Targets http_targets() {
  const Texts words{"\r\n",
                    "\r\n\r\n",
                    "\r\n ",
                    " HTTP/1.1\r\n",
                    " HTTP/1.0\r\n",
                    "HTTP/1.1 204 ",
                    "HTTP/1.1 304 ",
                    "Host: example.com\r\n",
                    "Content-Length: 3\r\n",
                    "Transfer-Encoding: chunked\r\n",
                    ", chunked",
                    "Connection: ",
                    "close",
                    "keep-alive",
                    "Upgrade: websocket\r\n",
                    "TE: trailers\r\n",
                    "Expect: 100-continue\r\n",
                    "Proxy-Connection: ",
                    "Hallpass-Reason: ",
                    "Authorization: ",
                    "0\r\n\r\n",
                    ";a=\"b\"",
                    "7fffffffffffffff",
                    "9223372036854775808",
                    "https://",
                    "[::1]",
                    "CONNECT ",
                    "OPTIONS *"};
  const std::string chunked = "3;a=b\r\nabc\r\n00A\r\n0123456789\r\n0\r\nDigest: x\r\nHost: b\r\n\r\n";
  return {
      {"requests",
       requests,
       {"GET http://example.com/a?b HTTP/1.1\r\nHost: other\r\nProxy-Authorization: Basic dTpocF9h\r\n\r\n"
        "POST http://example.com:81 HTTP/1.0\r\nContent-Length: 3\r\nConnection: keep-alive, a\r\nA: b\r\n\r\nabc",
        "PUT /a HTTP/1.1\r\nHost: example.com\r\nTransfer-Encoding: chunked\r\n\r\n" + chunked +
            "\r\nGET / HTTP/1.1\r\nHost: example.com\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        "CONNECT example.com:443 HTTP/1.1\r\nProxy-Authorization: Bearer hp_a\r\n\r\n"},
       words},
      {"replies",
       replies,
       {"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\r\nContent-Length: 3, 3\r\n\r\nabcHTTP/1.0 404 No\r\nA: "
        "b\r\n\r\nrest",
        "\nhttp/1.1  200 OK\nA : b\n c\njunk\nTransfer-Encoding: chunked\n\n3\nabc\n0\nB: c\n d\n\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunked +
            "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"},
       words},
      {"chunks", chunks, {chunked, "1\r\na\r\n0\r\n\r\nGET"}, words},
      {"http2_fields",
       http2_fields,
       {":method|POST|:scheme|https|:authority|example.com:443|:path|/"
        "a?b|cookie|a|cookie|b|content-length|3|te|trailers",
        ":status|200|content-type|application/grpc|grpc-status|0", "digest|x|host|b"},
       {"\r\n", "|host|", "|connection|", "|transfer-encoding|chunked|", "|upgrade|", "|:protocol|", "OPTIONS",
        "CONNECT"}},
  };
}

}  // namespace hallpass::fuzz
