"""The memory that is left under a container's limits."""

import pytest

from archspec.analysis.memory import cgroup_headroom

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
LAYOUTS = {
    "v2 at the top": ({"proc/self/cgroup": "0::/\n", f"{V2}/memory.max": "900\n"}, 890),
    "v2, limited by a parent that others use": (
        {
            "proc/self/cgroup": "0::/jobs/mine\n",
            f"{V2}/jobs/mine/memory.max": "max\n",
            f"{V2}/jobs/memory.max": "900\n",
            f"{V2}/jobs/memory.stat": "anon 300\nfile 500\nanon_thp 7\n",
        },
        600,
    ),
    "v1": (
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/slurm/job\n",
            f"{V1}/memory.limit_in_bytes": "9223372036854771712\n",
            f"{V1}/slurm/job/memory.limit_in_bytes": "700\n",
            f"{V1}/slurm/job/memory.stat": "rss 1\ntotal_rss 100\n",
        },
        600,
    ),
    "v1 in a container": (
        {"proc/self/cgroup": "4:memory:/docker/a1\n", f"{V1}/memory.limit_in_bytes": "500\n"},
        490,
    ),
    "none": ({}, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_counts(layout, tmp_path):
    files, left = LAYOUTS[layout]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(cgroup_headroom(10, tmp_path), default=None) == left
