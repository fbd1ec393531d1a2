from anyway_jax import compiling
from tests.datasets.samples import write


def test_the_limit_of_a_first_version_cgroup_counts(tmp_path):
    files = {
        "proc/self/cgroup": b"4:memory:/slurm/job\n3:cpu,cpuacct:/other\n0::/\n",
        "sys/fs/cgroup/memory/slurm/memory.limit_in_bytes": b"9223372036854771712\n",
        "sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes": b"1000\n",
    }
    assert compiling.host_memory(write(tmp_path, files)) == 1000
