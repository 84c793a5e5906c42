import pytest

from stream_tsc.service.runtime.memory_limit import MEBIBYTE, get_memory_limit_mib

V1_FILE = "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("cgroup_list", "files"),
    [
        ("0::/", {"memory.max": 300 * MEBIBYTE}),
        ("0::/pod/app", {"pod/memory.max": 300 * MEBIBYTE, "pod/app/memory.max": "max"}),
        ("0::/pod/app", {"pod/memory.max": 400 * MEBIBYTE, "pod/app/memory.max": 300 * MEBIBYTE}),
        ("4:memory:/host/path\n1:cpu:/", {f"memory/{V1_FILE}": 300 * MEBIBYTE}),
        ("4:memory:/app", {f"memory/{V1_FILE}": 2**63, f"memory/app/{V1_FILE}": 300 * MEBIBYTE}),
    ],
)
def test_memory_limit_is_minimum_of_cgroup_hierarchy(cgroup_list, files, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (contents | {"proc/self/cgroup": cgroup_list}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_memory_limit_mib(tmp_path) == 300


def test_memory_limit_without_cgroups_is_fraction_of_physical_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 1_000, "SC_PAGE_SIZE": MEBIBYTE}.get)
    assert get_memory_limit_mib(tmp_path) == 750
