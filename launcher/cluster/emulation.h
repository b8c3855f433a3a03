// The variables that make the nodes of --emulate-nodes look like separate hosts.

#ifndef RANKWATCH_LAUNCHER_CLUSTER_EMULATION_H_
#define RANKWATCH_LAUNCHER_CLUSTER_EMULATION_H_

#include "launcher/job_spec.h"

namespace rankwatch {

// Gives the rank's node its share of the GPUs, and sends traffic through the loopback network. A
// choice that the user has made, of an interface for one, is left alone.
void AddEmulationVariables(const JobSpec& spec, int local_rank, Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_EMULATION_H_
