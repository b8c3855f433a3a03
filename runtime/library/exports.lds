{
  global:
    Rankwatch*;
    /* The namespace's functions and variables, its const members, and its classes' tables. */
    _ZN9rankwatch*;
    _ZNK9rankwatch*;
    _ZT[ISV]N9rankwatch*;
  local: *;
};
