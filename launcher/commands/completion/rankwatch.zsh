#compdef rankwatch
# Completion of rankwatch for Zsh.

_rankwatch() {
  local -a offers
  offers=(${(f)"$(${~words[1]} complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  offers=("${(@)offers/$'\t'/:}")
  if (( $#offers )); then
    _describe rankwatch offers
  else
    compset -P '--[^=]#='
    _files
  fi
}

# From $fpath, this file is the function. Otherwise it was sourced.
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _rankwatch "$@"
else
  compdef _rankwatch rankwatch
fi
