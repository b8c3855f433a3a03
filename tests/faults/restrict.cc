// `restrict MODE COMMAND...` runs a command with fewer rights, as a container would.
//   no-ptrace      filters ptrace and process_vm_readv
//   no-capability  gives up CAP_SYS_PTRACE, which only root has in the first place

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <iterator>
#include <string_view>

namespace {

bool FilterPtrace() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  const sock_fprog program = {std::size(rules), rules};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool DropCapability() { return geteuid() != 0 || prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE) == 0; }

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 && (std::string_view(argv[1]) == "no-ptrace" ? FilterPtrace() : DropCapability())) {
    execv(argv[2], argv + 2);
  }
  std::perror("restrict");
  return 64;
}
