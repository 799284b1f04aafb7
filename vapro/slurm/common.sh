# What the epilog and `upkeep` share. They run as root, but root never touches a user's files:
# each step is made as the job's owner or as ACCOUNT. So they also work where root is squashed.

PATH=/usr/sbin:/usr/bin:/sbin:/bin
. "$here/vapro.conf"
cd / || exit 0

# as USER COMMAND...: the user may be a name or a number.
as() {
    local entry uid gid
    entry=$(getent passwd "$1") || return 1
    IFS=: read -r _ _ uid gid _ <<<"$entry"
    shift
    setpriv --reuid "$uid" --regid "$gid" --init-groups \
        env -i PATH="$PATH" LANG=C.UTF-8 OPENBLAS_NUM_THREADS=1 "$@"
}

# hand_in UID FOLDER: copies the report to the inbox, where it appears whole or not at all.
hand_in() (
    set -o pipefail
    name=$(basename "$2").json
    as "$1" timeout 30 head -c 100M "$2/report.json" |
        as "$ACCOUNT" sh -c 'umask 027; cat >"$1"' sh "$STATE/inbox/.$name" &&
        as "$ACCOUNT" mv -T "$STATE/inbox/.$name" "$STATE/inbox/$name"
)

# add_to_database FILE...: reports of the inbox, which are deleted once they are stored.
add_to_database() {
    as "$ACCOUNT" timeout "$seconds" "$VAPRO" fleet --no-report --db "$STATE/fleet.db" "$@" &&
        as "$ACCOUNT" rm -f "$@"
}

# conclude UID FOLDER [WORK_FOLDER]: analyses an ended job within `seconds`, and hands it in.
conclude() {
    as "$1" timeout --kill-after 5 "$seconds" "$here/analyze" "$2" "${3:-}" &&
        hand_in "$1" "$2" &&
        as "$1" touch "$2/.concluded"
}
