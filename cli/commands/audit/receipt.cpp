#include "audit/proof/receipt.hpp"

#include "base/files/file.hpp"
#include "cli/commands/audit/audit.hpp"

namespace hallpass::cli {
namespace {

constexpr std::size_t largest_receipt = std::size_t{64} << 20;

int verify_given_receipt(const Arguments& arguments) {
  const auto key = key_option(arguments.get("--key").value_or(""));
  if (!key) return fail(exit_usage, key.error());
  const std::string file = arguments.get("FILE").value_or("");
  const auto text = read_whole(file == "-" ? "/dev/stdin" : file, largest_receipt);
  if (!text) return not_verified(arguments, text.error());
  const auto proven = audit::verify_receipt(*text, *key);
  if (!proven) return not_verified(arguments, file + ": " + proven.error());
  std::vector<std::string> story = audit::tell(*proven);
  if (arguments.has("--json")) {
    return print_json({{"verified", true},
                       {"decided_again", proven->decided_again},
                       {"decision", proven->decision},
                       {"story", boost::json::array(story.begin(), story.end())}});
  }
  story.insert(story.begin(), "The receipt is verified.");
  return print_lines(story);
}

}  // namespace

std::vector<Command> receipt_commands() {
  return {{"receipt verify",
           "Check a receipt offline, and tell what it proves",
           "hallpass receipt verify receipt.json --key hallpass.pub",
           {{"FILE", "FILE", "The receipt; - for stdin", false, true},
            {"--key", "KEY", "The log's verifier key, or a file that holds it", false, true},
            {"--json", "", "Print JSON"}},
           verify_given_receipt}};
}

}  // namespace hallpass::cli
