#include "proxy/actions/model/usage.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/json/document.hpp"
#include "base/text/encodings.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::actions::model {
namespace {

constexpr std::size_t longest_word = 15;
constexpr std::size_t longest_usage = std::size_t{64} * 1024;
constexpr std::uint64_t largest_usage = std::uint64_t{1} << 32;

/// The names of each of a UsageWatch's parts. OpenAI's and Gemini's input includes what was cached.
constexpr std::array<std::array<std::string_view, 4>, 6> part_names{{
    {"input_tokens", "prompt_tokens", "promptTokenCount", "inputTokens"},
    {"cache_creation_input_tokens", "cacheWriteInputTokens"},
    {"cache_read_input_tokens", "cacheReadInputTokens"},
    {"output_tokens", "completion_tokens", "candidatesTokenCount", "outputTokens"},
    {"thoughtsTokenCount"},
    {"toolUsePromptTokenCount"},
}};
constexpr std::array<std::string_view, 4> total_names{"total_tokens", "totalTokenCount", "totalTokens"};

std::uint64_t figure_in(const strict::Value& usage, const std::array<std::string_view, 4>& names) {
  std::uint64_t largest = 0;
  for (const strict::Value& member : usage.items()) {
    if (member.key().empty() || std::ranges::count(names, member.key()) == 0) continue;
    std::string_view number = member.raw();
    const auto figure = lexical::parse_number(lexical::take_while(number, lexical::is_digit));
    largest = std::max(largest, std::min(figure.value_or(0), largest_usage));
  }
  return largest;
}

/// Raises the parts to what `usage` tells, since streams repeat them as they grow, and gives their sum.
std::uint64_t raise_parts(UsageWatch::Parts& parts, const strict::Value& usage) {
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = std::max(parts[i], figure_in(usage, part_names[i]));
  return std::accumulate(parts.begin(), parts.end(), std::uint64_t{0});
}

/// Anthropic's other figures leave out compaction and advisors.
std::uint64_t sum_of_iterations(const strict::Value& usage) {
  const strict::Value* iterations = usage.find("iterations");
  if (iterations == nullptr) return 0;
  std::uint64_t sum = 0;
  for (const strict::Value& iteration : iterations->items()) {
    UsageWatch::Parts parts{};
    sum += raise_parts(parts, iteration);
  }
  return sum;
}

std::size_t big_endian(std::string_view bytes) {
  std::size_t number = 0;
  for (const char byte : bytes.substr(0, 4)) number = number << 8U | static_cast<unsigned char>(byte);
  return number;
}

}  // namespace

wire::Passage UsageWatch::pass(std::string_view content, std::string& out) {
  out.append(content);
  if (format_ == Format::amazon_frames) {
    scan_frames(content);
  } else {
    scan(content);
  }
  return {};
}

wire::Passage UsageWatch::finish(std::string& /*out*/, std::string& /*trailers*/) {
  settle();
  return {};
}

void UsageWatch::settle() {
  if (cost_ > 0 || failed_) return tell(cost_);
  const std::uint64_t estimate = call_.input + answer_.tokens();
  if (answer_.is_there() && (!call_.is_budgeted || estimate > call_.reserved)) tell(estimate);
}

void UsageWatch::tell(std::uint64_t cost) {
  told_ = std::max(told_, cost);
  settle_(told_);
}

/// A frame is its length, its headers' length, a checksum, the headers, the payload and a checksum.
void UsageWatch::scan_frames(std::string_view content) {
  constexpr std::size_t prelude = 12;
  constexpr std::size_t checksum = 4;
  while (!content.empty()) {
    const std::size_t size = frame_.size() < prelude ? prelude : std::max(big_endian(frame_), prelude + checksum);
    if (size > longest_usage) frame_left_ = size - std::exchange(frame_, {}).size();
    const std::string_view piece = content.substr(0, frame_left_ > 0 ? frame_left_ : size - frame_.size());
    content.remove_prefix(piece.size());
    if (frame_left_ > 0) {
      frame_left_ -= piece.size();
    } else if (frame_.append(piece).size() == size && size > prelude) {
      const std::string_view frame(frame_.data(), size - checksum);
      scan_payload(frame.substr(std::min(frame.size(), prelude + big_endian(frame.substr(4)))));
      frame_.clear();
    }
  }
}

/// InvokeModel wraps the vendor's own event in base64, and Converse does not.
void UsageWatch::scan_payload(std::string_view payload) {
  const auto document = strict::Document::parse(payload);
  const strict::Value* bytes = document ? document->root().find("bytes") : nullptr;
  start_afresh();
  scan(bytes != nullptr ? from_loose_base64(bytes->string().value_or("")).value_or("") : std::string(payload));
}

void UsageWatch::scan(std::string_view text) {
  while (!text.empty()) {
    const std::size_t in_string = in_string_ ? scan_string(text) : 0;
    const std::string_view piece = text.substr(0, std::max<std::size_t>(in_string, 1));
    text.remove_prefix(piece.size());
    if (usage_depth_ != 0 && usage_.size() < longest_usage) usage_.append(piece.substr(0, longest_usage));
    if (in_string == 0) step(piece.front());
    last_ = piece.back();
  }
}

/// How much of `text` belongs to the string, with its closing quote. No string has a line break.
std::size_t UsageWatch::scan_string(std::string_view text) {
  std::size_t size = 0;
  for (; size < text.size() && in_string_; ++size) {
    const char c = text[size];
    if (c == '\n' || c == '\r') {
      in_string_ = escaped_ = false;
      break;
    }
    in_string_ = escaped_ || c != '"';
    escaped_ = !escaped_ && c == '\\';
    if (in_string_) answer_.see_letter(c);
    if (in_string_ && depth_ <= 2 && word_.size() < longest_word) word_ += c;
  }
  return size;
}

void UsageWatch::step(char c) {
  const bool ends_line = c == '\n' || c == '\r';
  const bool ends_event = ends_line && (last_ == '\r' ? c == '\r' : last_ == '\n');
  if (format_ == Format::events && ends_event) return start_afresh();
  if (depth_ > 0) answer_.see_mark(c, depth_);
  if (depth_ == 0 && c != '{') {
    if (ends_line) return word_.clear();
    if (c != ' ' && word_.size() < longest_word) word_ += c;
    // Some clients hang up at this mark.
    if (word_ == "data:[DONE]") settle();
  } else if (c == '"') {
    in_string_ = true;
    word_.clear();
  } else if (c == '{' || c == '[') {
    open(c);
  } else if (c == '}' || c == ']') {
    if (depth_-- == usage_depth_) take_usage();
    word_.clear();
  } else if (c == ',') {
    word_.clear();
  }
}

/// `word_` is the key of what is opened, if that is a member.
void UsageWatch::open(char bracket) {
  const bool is_member = depth_ > 0 && bracket == '{';
  if (depth_ == 1) {
    envelope_ = word_ == "message"                              ? Envelope::first_message
                : word_ == "response" || word_ == "interaction" ? Envelope::last_response
                : word_ == "x_groq"                             ? Envelope::chunk
                                                                : Envelope::none;
    failed_ = failed_ || (is_member && word_ == "error" && format_ == Format::events && events_ == 1);
  }
  if (depth_ == 0) {
    ++events_;
    // Hanging up must not make a long answer cheap. Usage may still come and cannot lower this, so it is the least.
    if (answer_.is_there() && answer_.pieces() > call_.reserved) tell(answer_.pieces());
    answer_.start_event();
  }
  const bool is_own = depth_ == 1 || (depth_ == 2 && envelope_ != Envelope::none);
  ++depth_;
  if (is_member && is_own && usage_depth_ == 0 && (word_ == "usage" || word_ == "usageMetadata")) {
    // Code Assist puts each of Gemini's chunks into a "response".
    if (word_ != "usage") envelope_ = Envelope::chunk;
    usage_depth_ = depth_;
    usage_ = "{";
  }
  word_.clear();
}

void UsageWatch::take_usage() {
  usage_depth_ = 0;
  const auto usage = strict::Document::parse(usage_);
  if (!usage) return;
  const strict::Value& root = usage->root();
  cost_ = std::max({cost_, raise_parts(parts_, root), figure_in(root, total_names), sum_of_iterations(root)});
  // Clients hang up after the last event that they need. Before that, only a cost above the reservation is told.
  const bool is_last = envelope_ == Envelope::last_response || (envelope_ == Envelope::none && message_started_);
  message_started_ = message_started_ || envelope_ == Envelope::first_message;
  if (is_last || cost_ > call_.reserved) settle();
}

void UsageWatch::start_afresh() {
  depth_ = usage_depth_ = 0;
  in_string_ = escaped_ = false;
  word_.clear();
}

}  // namespace hallpass::actions::model
