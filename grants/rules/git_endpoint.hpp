#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

// What follows a repository's path in a request of git or git-lfs.
namespace hallpass {

enum class GitService : std::uint8_t { lfs, advertisement, upload, receive, files };

struct GitEndpoint {
  std::string_view suffix;  ///< One that ends in a slash stands for all below it.
  GitService service;
};

inline constexpr auto git_endpoints = std::to_array<GitEndpoint>({
    {"/info/lfs/", GitService::lfs},
    {"/gitlab-lfs/", GitService::lfs},
    {"/info/refs", GitService::advertisement},
    {"/git-upload-pack", GitService::upload},
    {"/git-upload-archive", GitService::upload},
    {"/git-receive-pack", GitService::receive},
    // The dumb protocol of gitprotocol-http(5).
    {"/HEAD", GitService::files},
    {"/objects/", GitService::files},
});

struct GitPath {
  std::string_view repository;  ///< With its ".git", if it has one.
  GitService service;
  std::string_view below;  ///< What follows a suffix that ends in a slash.
};

/// Servers take both spellings for the same repository.
constexpr std::string_view without_dot_git(std::string_view repository) {
  if (repository.ends_with(".git") && !repository.ends_with("/.git")) repository.remove_suffix(4);
  return repository;
}

/// Knows only the spellings that git and git-lfs send.
constexpr std::optional<GitPath> split_git_path(std::string_view path) {
  for (const auto& [suffix, service] : git_endpoints) {
    const std::size_t at = path.rfind(suffix);
    if (at != std::string_view::npos && (suffix.ends_with('/') || path.ends_with(suffix))) {
      return GitPath{path.substr(0, at), service, path.substr(at + suffix.size())};
    }
  }
  return std::nullopt;
}

}  // namespace hallpass
