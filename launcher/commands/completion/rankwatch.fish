# Completion of rankwatch for fish.

function __rankwatch_offers
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    set -l offers (command $words[1] complete $words[2..] "$current" 2>/dev/null)
    set -q offers[1]; and printf '%s\n' $offers
end

complete --command rankwatch --condition __rankwatch_offers --no-files --arguments '(__rankwatch_offers)'
