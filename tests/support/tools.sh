# shellcheck shell=bash
# Installs what the tests need, pinned, under target/tools, and puts it first on PATH.
# Each function costs a checksum when nothing has changed. `tests/run` exports them to the suites;
# to run a suite's steps by hand, `source tests/support/tools.sh` first.
#
#   use_conda NAME PROGRAM SPEC...   conda-forge packages:  use_conda node node nodejs=22.22.3
#   use_debian NAME PACKAGE...       Debian's packages, and those that they need and this machine lacks
#   use_chromium                     Debian's Chromium, named by CHROMIUM, unless there is one on PATH
#   use_node                         Node 22 and its npm
#   use_postgres                     PostgreSQL's programs; tests/support/postgres-server runs one
#   use_pgbouncer                    Debian's PgBouncer, unless there is one on PATH
#   use_python NAME REQUIREMENTS     a virtual environment; add to it with `uv pip install`
#   use_npm FOLDER                   FOLDER/package-lock.json, linked as FOLDER/node_modules

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export ROOT
export TOOLS=$ROOT/target/tools
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}

tool_error() {
    echo "error: $1" >&2
    echo "help: $2" >&2
    return 1
}

# install_once FOLDER PINS COMMAND...
# Runs COMMAND to fill FOLDER, unless it was filled from the same PINS. The stamp is written last, so an
# interrupted install starts again. The lock is for two suites that need one tool at the same time.
install_once() {
    local folder=$1 stamp
    stamp=$(cksum <<<"$2")
    shift 2
    mkdir -p "$(dirname "$folder")" || return
    (
        flock 9 || exit
        [[ -f $folder/.pins && $(<"$folder/.pins") == "$stamp" ]] && exit
        echo "installing ${folder#"$ROOT"/}" >&2
        rm -rf "$folder" && "$@" >&2 && echo "$stamp" >"$folder/.pins"
    ) 9>"$folder.lock"
}

# Without micromamba, a PROGRAM on PATH will do if it has the major version of the first SPEC.
use_conda() {
    local prefix=$TOOLS/$1 program=$2 version=${3#*=}
    shift 2
    if command -v micromamba >/dev/null || [[ -f $prefix/.pins ]]; then
        install_once "$prefix" "$*" \
            micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" || return
        export PATH=$prefix/bin:$PATH
    elif ! [[ $("$program" --version 2>/dev/null) =~ ([0-9]+)\.[0-9] && ${BASH_REMATCH[1]} == "${version%%.*}" ]]; then
        tool_error "found neither \`micromamba\` nor version ${version%%.*} of \`$program\` on PATH" \
            "install either; micromamba is enough for every suite"
    fi
}

# Unpacked, not installed, since that needs no root and starts no service. Debian keeps one version for each release.
unpack_debian() (
    local folder=$1 package
    shift
    mkdir -p "$folder"/apt/{lists,cache/archives}/partial || exit
    # Package lists of our own, since a fresh machine has none and only root may update the system's.
    apt=(apt-get -qq -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt/cache"
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
    "${apt[@]}" update && "${apt[@]}" install --download-only --reinstall --no-install-recommends "$@" || exit
    for package in "$folder"/apt/cache/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder" || exit
    done
    rm -r "$folder/apt"
)

use_debian() {
    local folder=$TOOLS/$1
    shift
    command -v apt-get >/dev/null ||
        tool_error "found neither \`$1\` nor \`apt-get\` on PATH" "put \`$1\` there by that name" || return
    install_once "$folder" "$*" unpack_debian "$folder" "$@" || return
    export PATH=$folder/usr/bin:$PATH
}

use_chromium() {
    # Debian's own launcher works only where it is installed, so it stays off PATH.
    local PATH=$PATH
    export CHROMIUM
    CHROMIUM=$(command -v chromium) && return
    use_debian chromium chromium fonts-liberation && CHROMIUM=$ROOT/tests/support/unpacked-chromium
}

use_node() {
    use_conda node node nodejs=22.22.3
}

# PostgreSQL refuses to run as root, and cannot be moved once installed. So where `nobody` cannot see into the
# checkout, it is the one tool that is installed elsewhere.
use_postgres() {
    local TOOLS=$TOOLS
    if ((EUID == 0)) && ! setpriv --reuid 65534 --regid 65534 --clear-groups test -x "$ROOT"; then
        TOOLS=/var/cache/onceguard-tests
    fi
    use_conda postgres pg_ctl postgresql=18.6
}

use_pgbouncer() {
    command -v pgbouncer >/dev/null && return
    use_debian pgbouncer pgbouncer && PATH=$TOOLS/pgbouncer/usr/sbin:$PATH
}

use_uv() {
    local requirement=uv==0.13.15
    command -v python3 >/dev/null || tool_error "found no \`python3\` on PATH" "install Python 3.11 or later" || return
    install_once "$TOOLS/uv" "$requirement" \
        python3 -m pip install --quiet --root-user-action ignore --target "$TOOLS/uv" "$requirement" || return
    export PATH=$TOOLS/uv/bin:$PATH UV_CACHE_DIR=${UV_CACHE_DIR:-$TOOLS/uv-cache} UV_PYTHON_DOWNLOADS=never
}

create_venv() {
    uv venv --quiet --python python3 "$1" && uv pip install --quiet --python "$1" --requirement "$2"
}

use_python() {
    local venv=$TOOLS/python/$1 pins
    pins=$(<"$2") && use_uv && install_once "$venv" "$pins" create_venv "$venv" "$2" || return
    export PATH=$venv/bin:$PATH VIRTUAL_ENV=$venv
}

create_node_modules() {
    mkdir "$1" && cp "$2/package.json" "$2/package-lock.json" "$1" &&
        (cd "$1" && npm ci --no-audit --no-fund --loglevel error)
}

use_npm() {
    local project folder pins
    project=$(cd "$1" && pwd) && use_node || return
    folder=$TOOLS/npm/${project#"$ROOT"/}
    pins=$(node --version && cat "$project/package-lock.json") || return
    install_once "$folder" "$pins" create_node_modules "$folder" "$project" || return
    # Node looks for packages beside the file that imports them.
    rm -rf "$project/node_modules" && ln -s "$folder/node_modules" "$project/node_modules" || return
    export PATH=$folder/node_modules/.bin:$PATH
}

# copy_to_repository FOLDER
# A repository of the files as they are now, so that an install from git tests work that is not yet committed too.
copy_to_repository() {
    local git=(git -C "$ROOT" --git-dir "$1/.git" --work-tree "$ROOT")
    git init --quiet "$1" && "${git[@]}" add --all &&
        "${git[@]}" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit --quiet -m copy
}

# side_by_side FUNCTION...
# Runs them at once, then prints the output of each in turn. It fails if any did.
side_by_side() {
    local logs name status=0
    local -A pids
    logs=$(mktemp -d)
    for name in "$@"; do
        "$name" >"$logs/$name" 2>&1 &
        pids[$name]=$!
    done
    for name in "$@"; do
        wait "${pids[$name]}" || { status=1 && echo "error: $name failed" >>"$logs/$name"; }
        cat "$logs/$name"
    done
    rm -r "$logs"
    return "$status"
}

export -f copy_to_repository side_by_side use_postgres unpack_debian use_debian use_chromium
export -f tool_error install_once use_conda use_node use_uv create_venv use_python create_node_modules use_npm
