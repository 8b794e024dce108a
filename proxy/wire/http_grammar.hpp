#pragma once

#include <string_view>

#include "proxy/wire/http_head.hpp"

// Splits a whole head into its start line and fields. What the fields mean is for http_head.cpp to judge.
namespace hallpass::wire {

/// False unless `text` is exactly one well-formed head without folded lines.
bool split_head(std::string_view text, RequestHead& out);
bool split_head(std::string_view text, ReplyHead& out);

}  // namespace hallpass::wire
