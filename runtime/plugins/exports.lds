{
  global: RankwatchPlugin*;
  local: *;
};
