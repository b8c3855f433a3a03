# Completion of rankwatch for Bash. Where rankwatch offers nothing, Bash offers files.

_rankwatch() {
  local line=${COMP_LINE:0:COMP_POINT} words offer
  # COMP_WORDS would be split at "=" and ":" too.
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  COMPREPLY=()
  while IFS=$'\t' read -r offer _; do
    COMPREPLY+=("${offer#*=}")
  done < <("${1/#\~/$HOME}" complete "${words[@]:1}" 2>/dev/null)
}

complete -o default -F _rankwatch rankwatch
