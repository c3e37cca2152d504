# Commands and flags come from pacer's own help, so they are never out of date.
complete -c pacer -f -n __fish_use_subcommand -a "(pacer --help | string replace -rf '^  ([a-z]+) +' '\$1\t')"
complete -c pacer -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)' \
    -a "(pacer (commandline -opc)[2] --help 2>/dev/null | string replace -rf '^  (?:-., )?(--[a-z0-9-]+)(?: [^ ]+)? *' '\$1\t')"
