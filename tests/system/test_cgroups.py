import pytest

from trainer import cores
from trainer.system import cgroups

V2 = "/ {}/fs rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "/ {}/fs rw - cgroup cgroup rw,cpu,cpuacct"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50_000}


@pytest.mark.parametrize(
    ("group", "mount", "files", "expected"),
    [
        pytest.param("0::/", V2, {"cpu.max": "250000 100000"}, 3, id="container"),
        pytest.param("0::/", V2, {"cpu.max": "max 100000"}, 64, id="no quota"),
        pytest.param("0::/", V2, {"cpu.max": "1000 100000"}, 1, id="a sliver"),
        pytest.param(
            "0::/job/step/task",
            V2,
            {"job/cpu.max": "400000 100000", "job/step/cpu.max": "800000 100000", "other/cpu.max": "1 9"},
            4,
            id="nested",
        ),
        pytest.param(
            "3:cpuset:/\n2:cpu,cpuacct:/job/step",
            V1,
            version_1("job", 100_000) | version_1("job/step", -1),
            2,
            id="version 1",
        ),
        pytest.param(
            "2:cpu,cpuacct:/docker/abc/inner",
            "/docker/abc" + V1[1:],
            version_1(".", 400_000) | version_1("inner", 250_000),
            5,
            id="version 1 within a container",
        ),
        pytest.param("0::/job", V2.replace("/fs", r"/\146s"), {"job/cpu.max": "2 1"}, 2, id="escaped mount"),
        pytest.param(
            r"0::/run\x2da.scope/inner",
            r"/run\134x2da.scope" + V2[1:],
            {"cpu.max": "8 1", "inner/cpu.max": "2 1"},
            2,
            id="escaped root",
        ),
    ],
)
def test_the_tightest_quota_caps_the_cores(tmp_path, monkeypatch, group, mount, files, expected):
    (tmp_path / "cgroup").write_text(group + "\n")
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 a rw\n30 1 0:26 {mount.format(tmp_path)}\n")
    for name, contents in files.items():
        (path := tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{contents}\n")
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(cores, "affinity", lambda: set(range(64)))
    assert cores.allowed_cores() == expected


def test_a_system_without_control_groups_has_no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert [*cgroups.cpu_quotas(), *cgroups.memory_limits()] == []
