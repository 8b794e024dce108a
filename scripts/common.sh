# shellcheck shell=bash
# What the scripts share: the packages, and the steps of a build. Sourced with $root set to the checkout.
: "${root:?}"

# Boost's packages have its release in their names, which install_packages fills in.
program_packages=(g++ cmake ninja-build pkgconf ccache mold 'libboost1.*-dev' 'libboost-json1.*-dev' 'libboost-url1.*-dev'
  libssl-dev libsqlite3-dev zlib1g-dev libcli11-dev libfmt-dev libspdlog-dev libyaml-cpp-dev libc-ares-dev libseccomp-dev
  prometheus-cpp-dev libnghttp2-dev libpq-dev libcurl4-openssl-dev libnftnl-dev libmnl-dev libpsl-dev ca-certificates
  libzstd-dev libsimdjson-dev)
# shellcheck disable=SC2034  # Read by the scripts that source this file.
test_packages=("${program_packages[@]}" libgtest-dev libgmock-dev librapidcheck-dev curl git openssl postgresql nftables iproute2
  bubblewrap)
# npm and a JDK often come from elsewhere, and Debian's would displace them; scripts/test adds them where there is none.
# shellcheck disable=SC2034
client_packages=(python3 python3-pip python3-requests curl wget git gh openssh-client openssh-server chromium
  libnss3-tools openssl iproute2 nftables nghttp2-client python3-grpcio python3-h2 haproxy libfaketime strace
  python3-yaml systemd mandoc fish zsh python3-aiohttp redis-server redis-tools nginx python3-httplib2
  python3-jsonschema git-lfs zstd)

say() { printf 'hallpass: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# installed_packages PATTERN...
installed_packages() {
  { dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true; } | sed -n 's/^installed //p'
}

# Reads names of Boost's packages, and prints the oldest release among them that has Boost.URL.
oldest_usable_boost() {
  sed -n 's/^libboost[a-z-]*\(1\.[0-9]*\)-dev$/\1/p' | sort -V | awk -F . '$2 >= 81 && !found++'
}

# install_packages NAME...: installs those that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is neither Debian nor Ubuntu, so nothing is installed; the build needs the equivalents of: $*"
    return
  fi
  local boost installed name missing=()
  # The headers of two releases exclude each other, so one that is there and new enough stays.
  boost=$(installed_packages 'libboost1.*-dev' | oldest_usable_boost)
  if [[ -n $boost ]]; then set -- "${@/'1.*'/$boost}"; fi
  installed=$(installed_packages "$@")
  for name in "$@"; do
    grep -qxF "$name" <<<"$installed" || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    if command -v sudo >/dev/null; then apt=(sudo "${apt[@]}"); else apt=(); fi
  fi
  if ((${#apt[@]} > 0)); then
    say "packages are missing; updating apt's lists"
    # One broken source fails the update, though the lists that matter may be fine.
    "${apt[@]}" update </dev/null >&2 || say "apt-get update failed; trying the package lists as they are"
  fi
  if [[ ${missing[*]} == *'1.*'* ]]; then
    boost=$(apt-cache pkgnames libboost-url | oldest_usable_boost)
    [[ -n $boost ]] || die "apt knows no Boost 1.81 or later. The build needs Debian 12, Ubuntu 24.04 with its" \
      "component universe, or a later one, and lists that apt-get update has fetched"
    missing=("${missing[@]/'1.*'/$boost}")
  fi
  ((${#apt[@]} > 0)) || die "sudo is missing; as root, run: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >&2 ||
    die "could not install the packages; as root, run: apt-get install ${missing[*]}"
}

# locked COMMAND...: runs it in the checkout while no other script installs or builds there.
locked() (
  cd "$root" || exit
  mkdir -p build
  exec 9>build/.lock
  if ! flock --nonblock 9; then
    say "waiting for another build"
    flock 9
  fi
  "$@" 9>&-
)

# preset_folder PRESET: as in CMakePresets.json.
preset_folder() {
  if [[ $1 == release ]]; then echo build; else echo "build/$1"; fi
}

# configured PRESET: false also for a folder that another generator made, or that was moved with the checkout.
configured() {
  local folder source
  folder=$(preset_folder "$1")
  [[ -f $folder/build.ninja && -f $folder/CMakeCache.txt ]] || return
  source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$folder/CMakeCache.txt")
  [[ $source -ef $root ]]
}

# configure PRESET [CMAKE_OPTION...]
configure() {
  local fresh=()
  configured "$1" || fresh=(--fresh)
  cmake "${fresh[@]}" --log-level=WARNING --preset "$@" </dev/null >/dev/null
}

# build PRESET TARGET
build() {
  cmake --build --preset "$1" --target "$2" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" </dev/null >&2
}
