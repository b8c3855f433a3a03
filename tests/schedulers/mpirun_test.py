"""A real mpirun starts the launchers."""

import os

from tests.schedulers.island import ROLL_CALL, Island, roll_of

INTEROP = os.environ["RANKWATCH_INTEROP_PREFIX"]
MPIRUN = [f"{INTEROP}/bin/mpirun", "--allow-run-as-root"]
MPIRUN += ["--oversubscribe", "--bind-to", "none", "-n", 2]


def test_two_launchers_form_one_job_with_no_flags(space):
    script = space.script(
        "assert not [name for name in os.environ if name.startswith('OMPI_COMM_WORLD')]" + ROLL_CALL
    )
    job = Island(space).command(*MPIRUN, "rankwatch", "run", "-n", 2, script).finish(0)
    assert job.stdout == roll_of(2, 2)
    assert "from mpirun: this is node 1 of 2" in job.stderr


def test_mpirun_exits_with_the_status_of_a_culprit_on_the_second_node(space):
    script = space.script("sys.exit(7) if rank == 3 else time.sleep(300)")
    job = Island(space).command(*MPIRUN, "rankwatch", "run", "-n", 2, script).finish(7)
    assert job.verdict() == ("EXIT", [3])


def test_a_standalone_launcher_leaves_its_one_rank_a_task_of_mpi(space):
    script = space.script("""
        import ctypes
        mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
        size = ctypes.c_int()
        mpi.MPI_Init(None, None)
        mpi.MPI_Comm_size(mpi.ompi_mpi_comm_world, ctypes.byref(size))
        print(size.value)
        mpi.MPI_Finalize()
    """)
    wrapped = ["rankwatch", "run", "--standalone", script, f"{INTEROP}/lib/libmpi.so"]
    assert Island(space).command(*MPIRUN, *wrapped).finish(0).stdout == "2\n2\n"
