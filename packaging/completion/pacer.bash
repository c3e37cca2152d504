# shellcheck shell=bash
# Commands and flags come from pacer's own help, so they are never out of date.
_pacer() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} help offers
    if ((COMP_CWORD == 1)); then
        offers=$("$1" --help | awk '/^  [a-z]/ { print $1 }')
    else
        help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null)
        if [[ $word == -* ]]; then
            offers=$(grep -oE '^  (-., )?--[a-z0-9-]+' <<<"$help" | grep -oE -- '--.*')
        elif [[ $before == --* && $help =~ \ "$before"\ ([a-z0-9_]+(\|[a-z0-9_]+)+) ]]; then
            offers=${BASH_REMATCH[1]//|/ }
        elif ((COMP_CWORD == 2)); then
            offers=$(awk '/^  [a-z]/ { print $1 }' <<<"$help")
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
}
complete -o default -F _pacer pacer
