// usage: hallpass_fuzz --list
//        hallpass_fuzz --target=NAME --prepare=FOLDER      writes FOLDER/seeds/ and FOLDER/dictionary
//        hallpass_fuzz --target=NAME [LIBFUZZER_OPTION...] [CORPUS...|FILE...]
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <span>

#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

void (*chosen)(std::string_view) = nullptr;

Targets all_targets() {
  Targets all;
  for (const auto list : {http_targets, handshake_targets, sieve_targets, graphql_targets, git_targets, json_targets,
                          mcp_targets, model_targets, grant_targets, config_targets, audit_targets}) {
    for (Target& target : list()) all.push_back(std::move(target));
  }
  return all;
}

/// libFuzzer passes over whatever starts with two dashes.
std::optional<std::string_view> option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return std::nullopt;
}

void prepare(const Target& target, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "seeds");
  for (std::size_t i = 0; i < target.seeds.size(); ++i) {
    std::ofstream(folder / "seeds" / std::to_string(i)) << target.seeds[i];
  }
  std::ofstream dictionary(folder / "dictionary");
  for (const std::string& word : target.words) {
    dictionary << '"';
    for (const unsigned char byte : word) dictionary << fmt::format("\\x{:02x}", byte);
    dictionary << "\"\n";
  }
}

void choose(std::span<char*> arguments) {
  const Targets targets = all_targets();
  if (option(arguments, "--list")) {
    for (const Target& target : targets) fmt::print("{}\n", target.name);
    std::exit(0);
  }
  const auto target = std::ranges::find(targets, option(arguments, "--target=").value_or(""), &Target::name);
  if (target == targets.end()) {
    fmt::print(stderr, "give --target=NAME, with a name that --list prints\n");
    std::exit(2);
  }
  if (const auto folder = option(arguments, "--prepare=")) {
    prepare(*target, *folder);
    std::exit(0);
  }
  chosen = target->run;
}

}  // namespace

void require(bool holds, std::string_view property) {
  if (holds) return;
  fmt::print(stderr, "broken property: {}\n", property);
  std::abort();
}

Pieces in_pieces(std::string_view input) {
  Pieces pieces;
  std::uint64_t state = std::hash<std::string_view>()(input);
  const std::uint64_t longest = std::uint64_t{1} << (state % 8);
  while (!input.empty()) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    pieces.push_back(input.substr(0, 1 + ((state >> 33U) % longest)));
    input.remove_prefix(pieces.back().size());
  }
  return pieces;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

std::filesystem::path as_file(std::string_view content) {
  static const int file = ::memfd_create("input", MFD_CLOEXEC);
  require(::ftruncate(file, 0) == 0 && ::pwrite(file, content.data(), content.size(), 0) == std::ssize(content),
          "the scratch file can be written");
  return fmt::format("/proc/self/fd/{}", file);
}

}  // namespace hallpass::fuzz

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  hallpass::fuzz::choose({*arguments, static_cast<std::size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  hallpass::fuzz::chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
