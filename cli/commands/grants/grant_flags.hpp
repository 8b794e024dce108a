#pragma once

#include <vector>

#include "cli/command.hpp"

// The flags that describe a grant, for every command that makes one.
namespace hallpass::cli {

/// --allow and --allow-file.
std::vector<Option> allow_options();
/// Those, --deny and --profile: all that bears on what a grant reaches.
std::vector<Option> reach_options();
/// Those, and a flag for every other field of a grant.
std::vector<Option> grant_options();
/// Those with --task required, and the next.
std::vector<Option> issuing_options();
/// --json, --env and --env-file, for a command that prints a token.
std::vector<Option> format_options();
/// --max-uses, which is among `grant_options`.
Option max_uses_option();

/// The grant that the flags ask for; a flag that is absent leaves its field unset. Without a catalog, the names of
/// presets are left for the server to judge.
GrantSpec grant_spec_from(const Arguments& arguments, const Catalog* catalog = nullptr);

}  // namespace hallpass::cli
