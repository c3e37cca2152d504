# shellcheck shell=bash
# Set-up shared by scripts/ and benchmarks/. Source it from the project's root.
# It installs only what is missing, and writes only to stderr.
#
# A need is "PROBE PACKAGE...": how to tell that it is met, then the Debian packages that would
# meet it, best first. A probe is the name of a function below, a colon and its argument.

# Python's packages are installed uncompiled, so what an import compiles must be kept.
unset PYTHONDONTWRITEBYTECODE

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

program() { command -v "$1" >/dev/null; }
library() { pkg-config --exists "$1" 2>/dev/null; }
llhttp() { library libllhttp || [[ -f /usr/share/llhttp/llhttp.c ]]; }
llvm() { program "$1-14" || program "$1"; }
module() { python3 -c "import $1" 2>/dev/null; }
header() { cc -E -x c - <<<"#include <$1>" >/dev/null 2>&1; }

# Debian's tools packages hold the server under its checker's name, and start no service.
valkey() { program "$1" || program valkey-check-rdb || program redis-server || program redis-check-rdb; }

has_apt() { program apt-get && program dpkg-query; }

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# NEEDRESTART_SUSPEND keeps Ubuntu from restarting services after an install.
apt_as_root() {
    local run=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
        apt-get -qq -o DPkg::Lock::Timeout=120)
    if ((EUID != 0)); then
        program sudo || die "sudo is missing: run \"apt-get $*\" as root, then try again"
        run=(sudo "${run[@]}")
    fi
    "${run[@]}" "$@" >&2
}

refresh_package_lists() {
    [[ -z ${lists_are_fresh:-} ]] || return 0
    say "Running apt-get update"
    # One broken source need not stop an install from the others.
    apt_as_root update || say "apt-get update failed; going on with the lists at hand"
    lists_are_fresh=1
}

# Prints the first of the packages that apt can install, or else the last.
first_available() {
    local package
    for package; do
        [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] && break
    done
    echo "$package"
}

install_packages() {
    local package absent=()
    for package; do
        installed "$package" || absent+=("$package")
    done
    ((${#absent[@]})) || return 0
    say "Installing with apt-get: ${absent[*]}"
    apt_as_root install -y --no-install-recommends "${absent[@]}"
}

unmet() {
    local need probe
    for need; do
        probe=${need%% *}
        "${probe%%:*}" "${probe#*:}" || echo "$need"
    done
}

list_missing() {
    local need
    say "These are missing or too old (with the Debian package for each):"
    for need; do
        need=${need#*:}
        say "  ${need%% *} (${need##* })"
    done
    die "install them, then try again"
}

require() {
    local need choices missing packages=()
    mapfile -t missing < <(unmet "$@")
    ((${#missing[@]})) || return 0
    has_apt || list_missing "${missing[@]}"
    say "Missing: ${missing[*]##* }"
    refresh_package_lists
    for need in "${missing[@]}"; do
        read -ra choices <<<"${need#* }"
        packages+=("$(first_available "${choices[@]}")")
    done
    install_packages "${packages[@]}"
    mapfile -t missing < <(unmet "$@")
    ((${#missing[@]} == 0)) || list_missing "${missing[@]}"
}

BUILD_NEEDS=(
    "program:cc gcc"
    "header:stdio.h libc6-dev"
    "program:cmake cmake"
    "program:ninja ninja-build"
    "program:pkg-config pkg-config"
    "library:libuv libuv1-dev"
    "library:openssl libssl-dev"
    "library:jansson libjansson-dev"
    "library:yaml-0.1 libyaml-dev"
    "library:zlib zlib1g-dev"
    "library:sqlite3 libsqlite3-dev"
    "library:libutf8proc libutf8proc-dev"
    "library:libpcre2-8 libpcre2-dev"
    "library:libxml-2.0 libxml2-dev"
    "library:hiredis libhiredis-dev"
    "library:libpq libpq-dev"
    "llhttp:llhttp libllhttp-dev node-llhttp"
)

libfuzzer() {
    local clang
    clang=$(command -v "$1-14" || command -v "$1") &&
        compgen -G "$("$clang" -print-resource-dir)/lib/*/libclang_rt.fuzzer*" >/dev/null
}
# shellcheck disable=SC2034
FUZZ_NEEDS=("llvm:clang clang-14 clang" "libfuzzer:clang libclang-rt-14-dev libclang-rt-dev")

# shellcheck disable=SC2034
UNIT_NEEDS=("library:cmocka libcmocka-dev")

require_to_build() {
    # Node bundles the dashboard. npm fetches its packages, and the built-in tokenizers' ranks.
    # Python makes the catalogue of models, from packages that pip fetches.
    require "${BUILD_NEEDS[@]}" "program:node nodejs" "program:npm npm" \
        "program:python3 python3" "module:pip python3-pip" "$@"
}

check_python_version() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "Python 3.11 or later is needed, and python3 is $(python3 --version)"
}

# Each install leaves a copy of its list behind, so that an unchanged list costs nothing.
require_python_packages() {
    local list=requirements/$1.txt venv=${2:-.venv}
    local stamp=$venv/installed-$1.txt
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        check_python_version
        python3 -m venv --clear "$venv"
    fi
    cmp -s "$list" "$stamp" && return
    say "Installing into $venv with pip: $list"
    # Most of the SDKs' modules are never imported, so they are compiled on use.
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -r "$list" >&2
    cp "$list" "$stamp"
}

require_node_packages() {
    local stamp=node_modules/.installed-lock.json
    cmp -s package-lock.json "$stamp" && return
    (($(node -p 'parseInt(process.versions.node)') >= 18)) ||
        die "Node 18 or later is needed, and node is $(node --version)"
    say "Installing into node_modules with npm: package-lock.json"
    npm ci --no-audit --no-fund --ignore-scripts --loglevel=error >&2
    cp package-lock.json "$stamp"
}

# Runs each command line side by side, and fails once all have ended if any did.
together() {
    local line job jobs=() status=0
    for line; do
        (eval "$line") &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=1
    done
    return $status
}

# Puts a server on PATH. Installing its package would start it and enable it at boot, so the
# package is only unpacked into .cache, and just the libraries that it needs are installed.
require_server() {
    local name=$1 home=$PWD/.cache/$1 libraries
    PATH=$PATH:/usr/sbin:$home/usr/sbin:$home/usr/bin
    program "$name" && return
    has_apt || list_missing "program:$name $name"
    refresh_package_lists
    mapfile -t libraries < <(LC_ALL=C apt-cache depends "$name" | sed -n '/libjs-/d; s/^ *Depends: lib/lib/p')
    install_packages "${libraries[@]}"
    say "Unpacking the package $name into .cache/$name"
    mkdir -p "$home"
    (cd "$home" && apt-get -qq download "$name" && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2
    program "$name" || list_missing "program:$name $name"
}

# The same for PostgreSQL, whose programs are not on PATH: tests/e2e/harness/postgres.py finds them.
require_postgres() {
    local home=$PWD/.cache/postgresql initdb='usr/lib/postgresql/*/bin/initdb' package needed
    if program initdb || compgen -G "/$initdb" >/dev/null || compgen -G "$home/$initdb" >/dev/null; then
        return
    fi
    has_apt || list_missing "program:initdb postgresql"
    refresh_package_lists
    package=$(LC_ALL=C apt-cache depends postgresql | sed -n 's/^ *Depends: \(postgresql-[0-9]\)/\1/p')
    # LLVM is only for its just-in-time compiler, which the tests turn off.
    mapfile -t needed < <(LC_ALL=C apt-cache depends "$package" | sed -n '/llvm/d; s/^ *Depends: lib/lib/p')
    install_packages tzdata "${needed[@]}"
    say "Unpacking the package $package into .cache/postgresql"
    mkdir -p "$home"
    (cd "$home" && apt-get -qq download "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2
}

# Puts a program on PATH, from conda-forge's package in .cache/FOLDER. Fails without micromamba.
require_from_conda() {
    local name=$1 home=$PWD/.cache/$2 package=$3
    PATH=$PATH:$home/bin
    program "$name" && return
    program micromamba || return
    say "Installing into .cache/$2 with micromamba: $package from conda-forge"
    micromamba create --yes --quiet --root-prefix "$PWD/.cache/mamba" --prefix "$home" \
        --override-channels --channel conda-forge "$package" >&2
}

require_llama_server() {
    require_from_conda llama-server llama 'llama.cpp=*=cpu*' ||
        die "put llama.cpp's llama-server on PATH, or install micromamba, which can fetch it"
}

# Debian has no Helm. Where micromamba is missing too, a whole run skips the chart, and says so.
require_chart_tools() {
    local home=.cache/kubernetes
    require_from_conda helm helm kubernetes-helm || ! program micromamba || return
    cmp -s requirements/chart.txt $home/chart.txt && return
    say "Downloading into $home with pip: requirements/chart.txt"
    rm -rf $home
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
        -d $home -r requirements/chart.txt >&2
    cp requirements/chart.txt $home
}
