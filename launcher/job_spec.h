// A job as the user asked for it, checked and with every default filled in.

#ifndef RANKWATCH_LAUNCHER_JOB_SPEC_H_
#define RANKWATCH_LAUNCHER_JOB_SPEC_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/spawn.h"
#include "progress/fault.h"

namespace rankwatch {

// Numbered as torchrun's --redirects and --tee number them, so that 3 is both.
enum class StandardStream { kStdout = 1, kStderr = 2 };

// Where one stream of one rank goes, besides its log.
struct StreamRoute {
  bool to_console = true;
  std::string prefix_template;  // Empty for no prefix.
  // Lines that hold one of these are also written to the attempt's filtered log.
  std::vector<std::string> filters;
};

struct RankRoutes {
  StreamRoute out;
  StreamRoute err;
};

struct Program {
  std::string path;
  std::vector<std::string> argv;
  bool statically_linked = false;
};

// A fault that --inject stages in the first attempt.
struct Injection {
  std::string text;  // As the user wrote it.
  InjectedFault fault;
  int rank = 0;
  std::optional<int64_t> step;
  Duration after = {};  // From the attempt's start, if there is no step.
};

// For --emulate-nodes. The first node's agent starts the others with
//
//   rw-agent emulated-node NODE GPUS COORDINATOR RUN_ID RUN_FOLDER WORDS...
inline constexpr char kEmulatedNodeCommand[] = "emulated-node";
struct Emulation {
  int gpus = 0;                    // On this machine, for all nodes together.
  std::vector<std::string> words;  // Those after `rankwatch run`.
  // These are empty on the first node.
  std::string coordinator_target;
  std::string run_folder;
};

struct JobSpec {
  Program program;
  Environment environment;
  int local_ranks = 1;
  int node = 0;
  int node_count = 1;
  std::string host_name;
  std::optional<Emulation> emulation;
  std::vector<Injection> injections;
  int max_restarts = 0;
  std::string run_id;
  std::string role;
  std::string master_addr;
  int master_port = 0;  // 0 for a free one on each attempt.
  bool virtual_local_rank = false;
  bool use_shim = true;

  Duration grace = 30s;
  // Set by --signals-to-handle: these end the job, and reach the ranks as they are.
  std::set<int> signals_to_handle;

  std::string log_dir;  // Empty for no logs.
  uint64_t max_log_bytes = 0;
  std::vector<RankRoutes> routes;  // By local rank.

  // About flags that cannot be honoured.
  std::vector<std::string> warnings;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_JOB_SPEC_H_
