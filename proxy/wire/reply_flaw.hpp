#pragma once

#include <cstdint>
#include <string_view>

namespace hallpass::wire {

/// What made a reply `upstream_invalid`, or kept it from coming at all.
enum class Flaw : std::uint8_t {
  none,
  closed,
  silent,
  head_cut,
  head_too_large,
  status_line,
  framing,
  connection_options,
  upgrade,
  interim_replies,
  proxy_credentials,
  proxy_unreached,
  chunks,
  coding,
  packed_content,
  packed_range,
};

/// Fixed words, since any part of a reply could hold a secret. They have no quotes or backslashes.
constexpr std::string_view describe(Flaw flaw) {
  switch (flaw) {
    case Flaw::none:
      break;
    case Flaw::closed:
      return "The connection or stream ended before any reply.";
    case Flaw::silent:
      return "No reply came within timeouts.idle.";
    case Flaw::head_cut:
      return "The connection ended inside the head of the reply.";
    case Flaw::head_too_large:
      return "The head of the reply is larger than 128 KiB.";
    case Flaw::status_line:
      return "The reply does not start with an HTTP/1 status line.";
    case Flaw::framing:
      return "Content-Length or Transfer-Encoding is malformed or unsupported, or gives more than one length.";
    case Flaw::connection_options:
      return "Connection has more than 32 options.";
    case Flaw::upgrade:
      return "The reply switches to a protocol that was not asked for.";
    case Flaw::interim_replies:
      return "More than 100 interim replies came.";
    case Flaw::proxy_credentials:
      return "The upstream proxy refused the credentials in its URL.";
    case Flaw::proxy_unreached:
      return "The destination is allowed, but this upstream proxy could not be resolved or reached. The operator sets "
             "it in upstream_proxy, or for a run in https_proxy.";
    case Flaw::chunks:
      return "A chunk or the trailers are malformed or too long.";
    case Flaw::coding:
      return "Its Content-Encoding cannot be searched for secrets or filtered; gzip or deflate can.";
    case Flaw::packed_content:
      return "Its compressed content is damaged or has a secret where that cannot be masked, or it has an MCP list to "
             "filter that is over 8 MiB or not strict JSON.";
    case Flaw::packed_range:
      return "A range of compressed content cannot be searched for secrets without the whole, which was not to be had.";
  }
  return {};
}

}  // namespace hallpass::wire
