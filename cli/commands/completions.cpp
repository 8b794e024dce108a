#include <fmt/format.h>

#include <map>

#include "base/text/words.hpp"
#include "cli/command.hpp"

namespace hallpass::cli {
namespace {

/// What may be typed after some words.
struct Place {
  std::map<std::string, std::string> words;  ///< With their descriptions.
  std::vector<Option> options;
};

/// By the words so far, as in "hallpass grant".
using Places = std::map<std::string, Place>;

Places all_places() {
  Places places;
  for (const Command& command : all_commands()) {
    std::string typed = "hallpass";
    std::string* description = nullptr;
    for (const std::string_view word : split(command.path, ' ')) {
      description = &places[typed].words[std::string(word)];
      typed += fmt::format(" {}", word);
    }
    if (description != nullptr) *description = command.summary;
    places[typed].options = command.options;
  }
  for (auto& [typed, place] : places) place.options.push_back({"-h,--help", "", "Print the help"});
  places["hallpass"].options.push_back({"--version", "", "Print the version"});
  return places;
}

bool takes_file(const Option& option) { return option.value_name.ends_with("FILE") || option.value_name == "CONFIG"; }
bool takes_directory(const Option& option) { return option.value_name == "DIR"; }

/// `text` with a backslash before each of `special`.
std::string escaped(std::string_view text, std::string_view special) {
  std::string out;
  for (const char c : text) {
    if (special.contains(c)) out += '\\';
    out += c;
  }
  return out;
}

std::string quoted_places(const Places& places, std::string_view separator) {
  std::vector<std::string> quoted;
  quoted.reserve(places.size());
  for (const auto& [typed, place] : places) quoted.push_back(shell_quote(typed));
  return fmt::format("{}", fmt::join(quoted, separator));
}

std::string for_bash(const Places& places) {
  std::string cases;
  for (const auto& [typed, place] : places) {
    std::string words;
    std::string options;
    std::string valued;
    for (const auto& [word, description] : place.words) words += word + ' ';
    for (const Option& option : place.options) {
      if (is_positional(option)) continue;
      for (const std::string_view name : split(option.name, ',')) {
        options += fmt::format("{} ", name);
        if (!option.value_name.empty()) valued += fmt::format("{} ", name);
      }
    }
    cases += fmt::format("    '{}') words='{}' options='{}' valued=' {}' ;;\n", typed, words, options, valued);
  }
  return fmt::format(R"sh(# Where this offers nothing, bash offers files.
_hallpass() {{
  local typed=hallpass current=${{COMP_WORDS[COMP_CWORD]}} word words options valued
  COMPREPLY=()
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$typed $word" in
      *' --') return 0 ;;
      {}) typed+=" $word" ;;
    esac
  done
  case $typed in
{}  esac
  [[ $valued != *" ${{COMP_WORDS[COMP_CWORD - 1]}} "* ]] || return 0
  [[ $current != -* ]] || words=$options
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _hallpass hallpass
)sh",
                     quoted_places(places, " | "), cases);
}

/// The option as _arguments takes it, once for each of its names.
std::string zsh_specs(const Option& option) {
  if (is_trailing(option)) return " '*::command:_normal'";
  const std::string_view action = takes_file(option) ? "_files" : takes_directory(option) ? "_files -/" : " ";
  if (is_positional(option)) return ' ' + shell_quote(fmt::format(":{}:{}", option.name, action));
  const std::string value =
      option.value_name.empty() ? "" : fmt::format(":{}:{}", escaped(option.value_name, ":"), action);
  std::string specs;
  for (const std::string_view name : split(option.name, ',')) {
    specs += " \\\n        " + shell_quote(fmt::format("{}{}[{}]{}", option.repeats ? "*" : "", name,
                                                       escaped(option.help, "\\[]:"), value));
  }
  return specs;
}

std::string for_zsh(const Places& places) {
  std::string cases;
  for (const auto& [typed, place] : places) {
    std::string words;
    std::string specs;
    for (const auto& [word, description] : place.words) {
      words += ' ' + shell_quote(description.empty() ? word : fmt::format("{}:{}", word, description));
    }
    for (const Option& option : place.options) specs += zsh_specs(option);
    cases += fmt::format("    '{}')\n      next=({})\n      specs=({}) ;;\n", typed, words, specs);
  }
  return fmt::format(R"sh(#compdef hallpass
_hallpass() {{
  local typed=hallpass
  local -a next specs places=({})
  while ((CURRENT > 2 && ${{places[(Ie)$typed $words[2]]}})); do
    typed+=" $words[2]"
    shift words
    ((CURRENT--))
  done
  case $typed in
{}  esac
  if ((CURRENT == 2 && $#next)) && [[ $PREFIX != -* ]]; then
    _describe command next
  else
    _arguments -S : $specs
  fi
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _hallpass "$@"; else compdef _hallpass hallpass; fi
)sh",
                     quoted_places(places, " "), cases);
}

std::string fish_quote(std::string_view text) { return fmt::format("'{}'", escaped(text, "\\'")); }

std::string fish_flags(const Option& option) {
  if (is_trailing(option)) return " -a '(__fish_complete_command)' -F";
  if (is_positional(option)) return takes_file(option) ? " -F" : " -f";
  std::string flags;
  for (const std::string_view name : split(option.name, ',')) {
    flags += name.starts_with("--") ? fmt::format(" -l {}", name.substr(2)) : fmt::format(" -s {}", name.substr(1));
  }
  if (!option.value_name.empty()) flags += takes_file(option) ? " -r -F" : " -x";
  if (takes_directory(option)) flags += " -a '(__fish_complete_directories)'";
  return fmt::format("{} -d {}", flags, fish_quote(option.help));
}

std::string for_fish(const Places& places) {
  std::string out = fmt::format(R"sh(function __hallpass_after
    set -l typed hallpass
    for word in (commandline -opc)[2..]
        contains -- "$typed $word" {}; or break
        set typed "$typed $word"
    end
    test "$typed" = "$argv"
end
complete -c hallpass -f
)sh",
                                quoted_places(places, " "));
  for (const auto& [typed, place] : places) {
    const std::string start = fmt::format("complete -c hallpass -n '__hallpass_after {}'", typed);
    for (const auto& [word, description] : place.words) {
      out += fmt::format("{} -a {} -d {}\n", start, word, fish_quote(description));
    }
    for (const Option& option : place.options) out += fmt::format("{}{}\n", start, fish_flags(option));
  }
  return out;
}

int print_completions(const Arguments& arguments) {
  const std::string shell = arguments.get("SHELL").value_or("");
  const auto script = shell == "bash" ? for_bash : shell == "zsh" ? for_zsh : shell == "fish" ? for_fish : nullptr;
  if (script == nullptr) {
    return fail(exit_usage, fmt::format("{} has no completions; name bash, zsh or fish", quote(shell)));
  }
  fmt::print("{}", script(all_places()));
  return exit_done;
}

}  // namespace

std::vector<Command> completions_commands() {
  return {{.path = "completions",
           .summary = "Print a shell's completions",
           .example = "source <(hallpass completions bash)",
           .options = {{"SHELL", "SHELL", "bash, zsh or fish", false, true}},
           .run = print_completions}};
}

}  // namespace hallpass::cli
