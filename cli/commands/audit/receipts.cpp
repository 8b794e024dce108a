#include "cli/commands/audit/receipts.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "audit/proof/receipt/match.hpp"
#include "audit/proof/receipt/words.hpp"
#include "base/files/file.hpp"
#include "base/files/text_file.hpp"
#include "base/text/escape.hpp"
#include "base/text/json_fields.hpp"
#include "base/text/words.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;
using Matches = std::vector<const audit::ProvenRequest*>;

/// No larger body is held for an approval.
constexpr std::size_t largest_body = std::size_t{32} << 20;

int prove(const AuditCall& call) {
  const auto query = task_to_prove(call.arguments);
  if (!query) {
    const std::string id = call.arguments.get("DECISION_ID").value_or("");
    return print_text(or_fail(audit::prove(call.directory, id, patience_for(call.directory))) + '\n');
  }
  audit::TaskReceipt receipt(*query);
  or_fail(receipt.add(call.directory, patience_for(call.directory)));
  return print_receipt(std::move(receipt));
}

Result<std::string> read_named(const std::string& file, std::size_t limit) {
  return read_whole(file == "-" ? "/dev/stdin" : file, limit);
}

Result<audit::Proven> open_receipt(const std::string& file, std::span<const audit::VerifierKey> keys) {
  auto text = read_named(file, audit::largest_receipt);
  // As PowerShell saves what it redirects. UTF-8 is not decoded, since a record must stay byte for byte.
  if (text && (text->starts_with("\xFF\xFE") || text->starts_with("\xFE\xFF"))) text = decode_text(*text, file);
  if (!text) return std::unexpected(text.error());
  auto proven = audit::verify_receipt(*text, keys);
  if (!proven) return std::unexpected(fmt::format("{}: {}", file, proven.error()));
  return proven;
}

Result<Matches> match_claim(const Arguments& arguments, const audit::Proven& proven) {
  audit::Claim claim{.target = arguments.get("--target")};
  if (const auto file = arguments.get("--body")) {
    auto body = read_named(*file, largest_body);
    if (!body) return std::unexpected(body.error());
    claim.body = std::move(*body);
  }
  return claim.body || claim.target ? audit::match(proven, claim) : Matches();
}

audit::Lines tell_matches(const Arguments& arguments, const audit::Proven& proven, const Matches& matches) {
  const std::string_view given = !arguments.has("--target") ? "body is that"
                                 : arguments.has("--body")  ? "body and target are those"
                                                            : "target is that";
  audit::Lines lines;
  for (const audit::ProvenRequest* request : matches) {
    if (proven.task.empty()) return {fmt::format("The given {} of this request.", given)};
    lines.push_back(fmt::format("The given {} of decision {}:", given, text_field(*request->decision, "id")));
    audit::append(lines, {audit::tell_verdict(*request->decision)}, "  ");
    audit::append(lines, audit::tell_approval(*request), "  ");
    audit::append(lines, audit::tell_outcome(*request), "  ");
  }
  return lines;
}

int verify_given_receipt(const Arguments& arguments) {
  const auto keys = keys_option(arguments.get("--key").value_or(""));
  const std::string file = arguments.get("FILE").value_or("");
  if (file == "-" && arguments.get("--body") == "-") return fail(exit_usage, "only one file can be read from stdin");
  const auto proven = open_receipt(file, keys);
  if (!proven) return not_verified(arguments, printable(proven.error()));
  const auto matches = match_claim(arguments, *proven);
  if (!matches) return not_verified(arguments, matches.error());
  audit::Lines story = tell_matches(arguments, *proven, *matches);
  audit::append(story, audit::tell(*proven));
  if (!arguments.has("--json")) {
    story.insert(story.begin(), "The receipt is verified.");
    return print_lines(story);
  }
  json::object answer{{"verified", true}, {"decided_again", proven->decided_again}};
  json::object facts =
      proven->task.empty() ? audit::describe_request(proven->requests.front()) : audit::describe_task(*proven);
  for (auto& field : facts) answer[field.key()] = std::move(field.value());
  if (!matches->empty()) {
    json::array& ids = answer["matches"].emplace_array();
    for (const audit::ProvenRequest* request : *matches) ids.emplace_back(text_field(*request->decision, "id"));
  }
  answer["story"] = json::array(story.begin(), story.end());
  std::string text;
  append_cleaned(text, json::serialize(answer));
  return print_text(text + '\n');
}

}  // namespace

Duration patience_for(const std::filesystem::path& log) { return is_being_written(log) ? checkpoint_wait : Duration(); }

std::optional<audit::TaskQuery> task_to_prove(const Arguments& arguments) {
  const std::string task = arguments.get("--task").value_or("");
  if (arguments.has("DECISION_ID") ? arguments.has("--task") : task.empty()) {
    throw Failure(exit_usage, "name either a DECISION_ID or a --task");
  }
  if (!task.empty())
    return audit::TaskQuery{task, time_option(arguments, "--since"), time_option(arguments, "--until")};
  if (arguments.has("--since") || arguments.has("--until"))
    throw Failure(exit_usage, "--since and --until need --task");
  return std::nullopt;
}

int print_receipt(audit::TaskReceipt receipt) {
  if (receipt.left_out() > 0) {
    fail(exit_done, fmt::format("{} decisions are left out, as their approvals have been pruned", receipt.left_out()));
  }
  return print_text(or_fail(std::move(receipt).finish()) + '\n');
}

std::vector<audit::VerifierKey> keys_option(const std::string& value) {
  if (auto one = key_option(value); one || !file_exists(value)) return {or_misuse(std::move(one))};
  const std::string text = or_misuse(read_text_file(value), "--key: ");
  std::vector<audit::VerifierKey> keys;
  std::size_t number = 0;
  for (const std::string_view whole : split(text, '\n')) {
    ++number;
    const std::string_view line = whole.substr(0, whole.find('#'));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    keys.push_back(or_misuse(audit::VerifierKey::parse(line), fmt::format("--key: {}:{}: ", value, number)));
  }
  // No key at all would mean trusting the database.
  if (keys.empty()) throw Failure(exit_usage, fmt::format("--key: {} holds no key", value));
  return keys;
}

std::vector<Command> receipt_commands() {
  return {
      {"audit prove",
       "Print the receipt for a decision, or for all that a task did",
       "hallpass audit prove 019b5501a2c07f3a9c11d2e4b586 > receipt.json",
       {{"DECISION_ID", "DECISION_ID", "From the record, or the Hallpass-Decision header"},
        {"--task", "NAME", "Instead: this task, with those that it delegated to"},
        {"--since", "TIME", "With --task: its requests from this RFC 3339 time or date, or this long ago"},
        {"--until", "TIME", "With --task: its requests before this time"},
        {"--json", "", "A receipt is JSON either way"}},
       on_log(prove)},
      {"receipt verify",
       "Check a receipt offline, and tell what it proves",
       "hallpass receipt verify receipt.json --key hallpass.pub --body request.json",
       {{"FILE", "FILE", "The receipt; - for stdin", false, true},
        {"--key", "KEY", "The log's verifier key, or a file with one key a line", false, true},
        {"--body", "FILE", "Also check that the held request had exactly this body"},
        {"--target", "TARGET", "Also check that it had this path and query, or this URL"},
        {"--json", "", "Print JSON"}},
       verify_given_receipt},
  };
}

}  // namespace hallpass::cli
