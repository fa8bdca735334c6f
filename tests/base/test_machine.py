import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from weightdecay import sweep_exact
from weightdecay.base.machine import cgroup_cores, cgroup_memory

TREES = {
    "version 2, nested": {
        "proc/self/cgroup": "0::/outer/inner\n",
        "sys/fs/cgroup/outer/memory.max": "1000\n",
        "sys/fs/cgroup/outer/memory.stat": "anon 250\nfile 700\nshmem 50\n",
        "sys/fs/cgroup/outer/cpu.max": "150000 100000\n",
        "sys/fs/cgroup/outer/inner/memory.max": "max\n",
        "sys/fs/cgroup/outer/inner/cpu.max": "max 100000\n",
    },
    "version 1, in a container that sees only its own group": {
        "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
        "sys/fs/cgroup/memory/memory.stat": "total_cache 700\ntotal_rss 300\ntotal_mapped_file 700\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    },
}


@pytest.mark.parametrize("tree", TREES)
def test_the_limits_of_control_groups_leave_out_mapped_files(tree, tmp_path):
    assert cgroup_memory(tmp_path) == np.inf
    for name, content in TREES[tree].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert (cgroup_memory(tmp_path), cgroup_cores(tmp_path)) == (700, 1.5)


def test_a_sweep_on_dasks_threads_gives_blas_its_threads_back():
    def blas():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    X, before = da.random.default_rng(0).normal(size=(20_000, 30), chunks=(1000, 30)), blas()
    sweep_exact(X, X[:, 0] ** 2)
    assert blas() == before
    for limit in (1, 2):
        with threadpool_limits(limit, "blas"):
            sweep_exact(X, X[:, 0] ** 2)
            assert blas() == {limit}
    assert blas() == before
