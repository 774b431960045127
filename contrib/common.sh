# shellcheck shell=bash
# What contrib/quickstart, contrib/check and contrib/lint share. Sourcing it enters the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
root=$PWD
build=$(realpath --canonicalize-missing "${MWPOOL_BUILD:-build}")
cpus=$(nproc)

say() {
    printf '\n== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# install_packages PURPOSE...: installs those of contrib/packages.txt that are not there yet.
install_packages() {
    local purpose package kind present missing=() services=() as_root=()

    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu: install the likes of contrib/packages.txt yourself"
        return
    fi
    present=$(dpkg-query -W -f '${db:Status-Abbrev} ${Package}, ${Provides},\n' | grep '^[ih]i')
    while read -r purpose package kind; do
        [[ " $* " == *" $purpose "* && -n $package ]] || continue
        ! grep -qE " ($package)[ ,]" <<<"$present" || continue
        missing+=("$package")
        [[ $kind != service ]] || services+=("$package")
    done <"$root/contrib/packages.txt"
    ((${#missing[@]} > 0)) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo; as root, run: apt-get satisfy ${missing[*]@Q}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
    # One broken source fails the update, though the others may have all that we need.
    "${apt[@]}" update || echo "apt-get update failed; trying the lists at hand" >&2
    "${apt[@]}" satisfy -y --no-install-recommends "${missing[@]}" >/dev/null

    # The tests start their own servers. Debian's would listen on the network from now on.
    if ((${#services[@]} > 0)) && command -v systemctl >/dev/null; then
        say "Turning off the new services: ${services[*]}"
        quietly "${as_root[@]}" systemctl disable "${services[@]}"
        [[ ! -d /run/systemd/system ]] || "${as_root[@]}" systemctl stop "${services[@]}"
    fi
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local output

    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# configure_build [OPTION]...: with no options, a folder that is configured stays as it is.
configure_build() {
    local stamp=$build/configure-options

    # libtool and automake cannot quote these.
    [[ $root$build != *[[:space:]\"\#\$\&\'\`\\]* ]] ||
        die "autotools cannot build in '$root'; use a path without spaces or quotes"
    if [[ ! -f configure || ! -f Makefile.in ]]; then
        say "Generating configure"
        quietly autoreconf --install
    fi
    if [[ -f $build/Makefile ]]; then
        [[ $# -gt 0 && $* != "$(cat "$stamp" 2>/dev/null)" ]] || return 0
        quietly make -C "$build" clean
    fi
    say "Configuring $build"
    mkdir -p "$build"
    (cd "$build" && "$root/configure" --quiet "$@")
    echo "$*" >"$stamp"
}

# run_make [ARGUMENT]...
run_make() {
    make -C "$build" -j"$cpus" --silent --no-print-directory LIBTOOLFLAGS=--silent V=1 "$@"
}
