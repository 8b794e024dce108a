#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <string>
#include <string_view>

#include "cli/command.hpp"

// Grants as the admin API gives them, for people and for shells.
namespace hallpass::cli {

/// Ends the command if it was asked for several of --json, --env and --env-file.
void check_one_format(const Arguments& arguments);

/// In that format, or else one field a line, with the token and proxy URL if the answer has them. Returns `exit_done`.
int print_grant(const Arguments& arguments, const boost::json::object& grant);

/// One grant a line, under a heading.
std::string grant_table(const boost::json::array& grants);

/// The grants of one delegation, each under its parent, with a mark on the one whose id is `shown`.
std::string grant_tree(const boost::json::array& family, std::string_view shown);

/// An `export` line for each variable in the grant's `env`, safe to give to `eval`.
std::string export_lines(const boost::json::object& grant);

}  // namespace hallpass::cli
