// Reads /proc. Uses the standard library alone, so that the guardian can link it.

#ifndef RANKWATCH_BASE_PROCFS_H_
#define RANKWATCH_BASE_PROCFS_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch {

// The contents of /proc/PID/NAME, cut at 16 MiB; empty if it cannot be read. `pid` may be a thread.
std::string ReadProcFile(pid_t pid, std::string_view name);

// The number after "KEY:" in a file like /proc/PID/status or /proc/meminfo.
std::optional<uint64_t> ProcField(std::string_view contents, std::string_view key, int base = 10);

// The numbers in a folder such as /proc or /proc/PID/task, ascending.
std::vector<pid_t> ListNumberedEntries(const std::string& folder);

struct ProcessStat {
  pid_t pid = 0;
  std::string name;
  char state = '?';  // As in ps: R, S, D, T, Z...
  pid_t parent = 0;
  pid_t session = 0;
  uint64_t start_time = 0;  // Tells two processes with one pid apart.
};

std::optional<ProcessStat> ParseProcessStat(std::string_view line);

// Nullopt if the process or thread is gone.
std::optional<ProcessStat> ReadProcessStat(pid_t pid);

// Whether `signal` is in a mask of /proc/PID/status: "SigIgn", "SigBlk" or "SigCgt".
bool InSignalMask(pid_t pid, std::string_view mask, int signal);

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_PROCFS_H_
