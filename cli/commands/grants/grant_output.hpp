#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <string>
#include <string_view>

// Grants as the admin API gives them, for people and for shells.
namespace hallpass::cli {

/// One field a line, with the token and proxy URL if the answer has them.
std::string grant_details(const boost::json::object& grant);

/// One grant a line, under a heading.
std::string grant_table(const boost::json::array& grants);

/// The grants of one delegation, each under its parent, with a mark on the one whose id is `shown`.
std::string grant_tree(const boost::json::array& family, std::string_view shown);

/// An `export` line for each variable in the grant's `env`, safe to give to `eval`.
std::string export_lines(const boost::json::object& grant);

/// The same as NAME=VALUE lines for Docker's --env-file, which takes quotes for part of the value.
std::string env_file_lines(const boost::json::object& grant);

}  // namespace hallpass::cli
