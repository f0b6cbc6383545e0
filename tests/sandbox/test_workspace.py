"""A workspace: its commands and files, its limits, and what it cannot reach."""

import os
import socket
import stat
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import Fault, ToolError, UsageError, Workspace
from rollyard.sandbox.workspace import cgroups, workspace
from rollyard.sandbox.workspace.files import Entry, applied, packed, unpacked
from tests import images
from tests.harbor_tasks import groups_of, mounts, podman, podman_folder, running  # noqa: F401
from tests.support import until

LISTING = "find . /etc/new /usr/new -printf '%p %y %m %l %T@\\n' | sort; grep -r . . | sort"


@pytest.fixture(params=["host", "podman"])
def image(request):
    if request.param == "host":
        return "host"
    request.getfixturevalue("podman")
    return images.BASE


@pytest.fixture
def shell(image):
    with Workspace(image) as made:
        yield made


def needs_cgroup(controller):
    reason = f"no cgroup for {controller} can be made here"
    return pytest.mark.skipif(controller not in cgroups.parents(), reason=reason)


def test_a_command_gives_its_status_and_both_outputs_in_order(shell):
    done = shell.run("echo a; echo b >&2; pwd; cd /; exit 3")
    assert (done.status, done.output, done.stopped) == (3, "a\nb\n/app\n", None)
    assert shell.run("pwd; cat").output == "/app\n"
    assert shell.run("echo 'unclosed").status
    assert shell.run("printf '\\377x'").output == "\ufffdx"
    with pytest.raises(ToolError, match="NUL"):
        shell.run("echo \0")


def test_any_name_and_content_are_written_and_read_as_they_are():
    names = st.text("ab '\"$`\\\n-*é;", min_size=1, max_size=8)
    with Workspace() as shell:

        @settings(max_examples=25)
        @given(names, names, st.binary(max_size=200))
        def check(folder, name, content):
            shell.write(f"{folder}/{name}", content)
            assert shell.read_bytes(f"{folder}/{name}") == content

        check()
        with pytest.raises(FileNotFoundError, match="nothing"):
            shell.read("nothing")
        with pytest.raises(OSError, match="over 16 MiB"):
            shell.read("/dev/zero")


def test_background_processes_last_and_a_timeout_ends_only_its_own_command(shell):
    shell.run("(while :; do echo tick; echo x >> ticks; sleep 0.02; done) &")
    done = shell.run("echo begun; sleep 7311 & setsid sleep 7311 & sleep 7311", timeout=0.3)
    assert (done.status, done.output, done.stopped) == (None, "begun\n", "timeout")
    assert not running("7311")
    before = shell.read("ticks")
    until(lambda: shell.read("ticks") != before, 10)


def test_a_flood_of_output_is_stopped_and_its_ends_are_kept(shell, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_OUTPUT", 4 * 2**20)
    done = shell.run("echo first; yes | head -c 20000000")
    assert (done.stopped, done.output[:6]) == ("output_limit", "first\n")
    assert len(done.output) < 1.1 * 2**20
    assert shell.run("echo well").output == "well\n"


def test_killing_every_process_does_not_end_the_workspace(shell):
    shell.run("echo kept > file; kill -9 -1; kill -9 1; kill -9 0")
    assert shell.run("cat file").output == "kept\n"


def test_a_snapshot_brings_back_files_links_modes_times_and_removals():
    with Workspace() as first, Workspace() as second:
        first.run("mkdir -p a/b; date +%N > a/b/c; ln -s a/b link; chmod 700 a; mkfifo pipe")
        first.run("echo 1 > /etc/new; echo 2 > /usr/new; rm /usr/bin/tac; rm -r /etc/ssl")
        first.run("mkdir /etc/ssl")
        snapshot, listed = first.snapshot(), first.run(LISTING.replace("-r", "-rD skip")).output
        first.run("rm -r a; touch later")
        for each in (first, second):
            each.restore(snapshot)
            assert each.run(LISTING.replace("-r", "-rD skip")).output == listed
            assert each.run("ls /etc/ssl; command -v tac").output == ""
        with pytest.raises(UsageError, match="not a workspace's snapshot"):
            first.restore(b"junk")
    assert Path("/usr/bin/tac").exists()
    assert not Path("/usr/new").exists()


def test_a_snapshot_cannot_write_outside_through_a_link_or_dots(tmp_path):
    link = Entry(stat.S_IFLNK | 0o777, 0, bytes(tmp_path))
    file, folder = Entry(stat.S_IFREG | 0o644, 0, b"x"), Entry(stat.S_IFDIR | 0o755, 0)
    with Workspace() as shell:
        own = unpacked(shell.snapshot())
        shell.restore(packed(own | {"out": link, "out/planted": file}))
        for bad in ({"..": folder, "../planted": file}, {"usr": link, "usr/planted": file}):
            with pytest.raises((Fault, UsageError)):
                shell.restore(packed(own | bad))
    assert not [*tmp_path.iterdir()]


def test_it_sees_no_file_variable_listener_or_process_of_the_machine(image, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-outside")
    (secret := tmp_path / "secret").write_text("outside")
    with socket.create_server(("127.0.0.1", 0)) as listener, Workspace(image) as shell:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        assert "ConnectionRefusedError" in shell.run(f'python3 -c "{connect}"').output
        for path in (secret, f"/proc/1/root{secret}", "/etc/shadow"):
            assert shell.run(f"cat {path}").status
        assert shell.run(f"ls -A {Path.home()} 2> /dev/null").output == ""
        assert "sk-outside" not in shell.run("cat /proc/*/environ").output
        assert shell.run(f"kill -0 {os.getpid()}").status
        assert shell.run("mount -t tmpfs none /tmp || unshare -U true").status


def test_the_network_is_there_only_if_it_is_granted():
    with socket.create_server(("127.0.0.1", 0)) as listener, Workspace(network=True) as shell:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        assert shell.run(f'python3 -c "{connect}"').status == 0


def test_copies_are_its_own_and_mounts_are_read_only(tmp_path):
    for name in ("copied", "mounted"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    with Workspace(copy={".": "copied"}, mounts=["mounted"], variables={"A": "b c"}) as shell:
        assert (
            shell.run(f'cat file {tmp_path}/mounted/file; echo "$A"').output == "copiedmountedb c\n"
        )
        assert shell.run("echo changed > file").status == 0
        assert shell.run(f"echo changed > {tmp_path}/mounted/file").status
    assert {file.read_text() for file in tmp_path.glob("*/file")} == {"copied", "mounted"}


@needs_cgroup("pids")
def test_runaway_forking_meets_the_limit(image):
    forks = """import os, time
for made in range(40):
    try: os.fork() or (time.sleep(1), os._exit(0))
    except OSError: break
print(made)"""
    with Workspace(image, processes=24) as shell:
        shell.write("forks.py", forks)
        assert 10 < int(shell.run("python3 forks.py").output) < 24
        until(lambda: shell.run("echo well | cat").output == "well\n", 10)


def test_a_memory_hog_is_ended_and_the_workspace_goes_on(image):
    with Workspace(image, memory_mb=64) as shell:
        assert shell.run("""python3 -c 'b"x" * 16 * 2**20'""").status == 0
        assert shell.run("""python3 -c 'b"x" * 96 * 2**20'""").status != 0
        assert shell.run("echo well").output == "well\n"


def test_a_full_disk_is_an_error_inside_and_can_be_emptied(image):
    with Workspace(image, disk_mb=8) as shell:
        assert "No space left" in shell.run("dd if=/dev/zero of=/tmp/big bs=1M count=12").output
        with pytest.raises(OSError, match="No space left"):
            shell.write("more", "x" * 10_000)
        assert shell.run("rm /tmp/big && echo well > more").status == 0


def test_closing_leaves_no_daemon_mount_group_or_descriptor(image):
    Workspace(image).close()
    mounted, files = mounts(), psutil.Process().num_fds()
    with Workspace(image) as shell:
        shell.run("(setsid sleep 7312 > /dev/null 2>&1 &)")
        until(lambda: running("7312"))
    assert not running("7312")
    assert not groups_of(os.getpid())
    assert mounts() == mounted
    until(lambda: psutil.Process().num_fds() <= files, 5)
    with pytest.raises(UsageError, match="closed"):
        shell.run("true")


def test_a_limit_that_cannot_be_enforced_is_said(monkeypatch, caplog):
    monkeypatch.setattr(cgroups, "parents", dict)
    cgroups.warn_of_missing_limits.cache_clear()
    with Workspace(memory_mb=64) as shell:
        assert "MemoryError" in shell.run("""python3 -c 'b"x" * 96 * 2**20'""").output
    assert "only for each process" in caplog.text


def test_a_root_file_system_with_no_shell_will_not_start(tmp_path):
    began = time.monotonic()
    with pytest.raises(Fault, match=r"could not start.*/bin/sh"):
        Workspace(str(tmp_path))
    assert time.monotonic() - began < 20
    assert not groups_of(os.getpid())


def test_a_signal_to_the_process_group_stays_in_its_shell():
    with Workspace() as shell:
        assert shell.run("kill -STOP 0", timeout=0.3).stopped == "timeout"
        shell.run("(trap '' TERM; until [ -f go ]; do sleep 0.02; done; kill 0; touch sent) &")
        shell.begin_scoring(20)
        waits = "touch go; until [ -f sent ]; do sleep 0.02; done; echo alive; trap 'kill 0' EXIT"
        assert shell.run(waits).output == "alive\n"


@pytest.mark.parametrize("workdir", ["/usr/src/app", "/lib/app"])
def test_the_working_folder_may_lie_in_a_hidden_folder_or_behind_a_link(workdir):
    Path("project").mkdir()
    Path("project/file").write_text("here")
    odd = {"S": "1", "C": "2", "a.b": "3"}
    with Workspace(workdir=workdir, copy={".": "project"}, variables=odd) as shell:
        assert shell.run("pwd; cat file; echo $S$C").output == f"{workdir}\nhere12\n"
        shell.write("~/note", "home")
        assert shell.read("/root/note") == "home"
        archive = "tar --owner 1000 -cf a.tar file && tar -xf a.tar"
        assert shell.run(archive).status == 0


def test_files_are_put_back_under_a_running_service():
    changes = "mkdir -p a/b; date +%N > a/b/c; ln -s a/b link; chmod 700 a; rm old /usr/bin/tac"
    with Workspace() as first, Workspace() as second:
        first.run(f"touch old; {changes}; rm -r /etc/ssl; mkdir /etc/ssl; touch /etc/new /usr/new")
        second.run("mkdir link; touch old a link/x; sleep 7315 &")
        second.put_back(applied({}, unpacked(first.snapshot())))
        look = f"{LISTING}; ls /etc/ssl; command -v tac"
        assert second.run(look).output == first.run(look).output
        assert running("7315")
