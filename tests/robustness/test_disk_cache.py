import os
from pathlib import Path

import pytest
from long_runs import needs_posix, output_of, start_python, write_program

import lanewise as ti
from lanewise._cli import main
from lanewise._compiler import cache
from lanewise._devices import interface


@pytest.fixture
def builds(monkeypatch):
    """The kernels whose stages have run."""
    names, build = [], interface.build
    monkeypatch.setattr(interface, "build", lambda traced, *rest: (names.append(traced.name), build(traced, *rest))[1])
    return names


@pytest.fixture
def total(init, tmp_path):
    """As a new run of a program would, it compiles and launches a kernel that uses a global and a function."""

    def run(scale=1, shift=1, folder=tmp_path, **options):
        init(offline_cache=True, offline_cache_file_path=folder, **options)

        @ti.func
        def term(i):
            return i + shift

        @ti.kernel
        def add_up(n: ti.i32) -> ti.i32:
            result = 0
            for i in range(n):
                result += scale * term(i)
            return result

        return add_up(100)

    run(folder=tmp_path / "first")  # the first kernel of a process also compiles the workers
    return run


def entries(folder):
    return sorted(folder.glob("*.lwc"))


def test_code_is_used_again_only_while_nothing_has_changed(builds, total):
    builds.clear()
    assert (total(), total(), len(builds)) == (5050, 5050, 1)
    assert (total(scale=2), total(shift=2), len(builds)) == (10100, 5150, 3)
    assert (total(), total(scale=2), len(builds)) == (5050, 10100, 3)


def test_a_damaged_entry_costs_one_compilation(builds, total, tmp_path):
    total(scale=2)
    others = entries(tmp_path)
    total()
    own, other = set(entries(tmp_path)) - set(others), others[0].read_bytes()
    for damage in (lambda _: b"", lambda whole: whole[:99], lambda whole: whole[:-1] + b"?", lambda _: other):
        for entry in own:
            entry.write_bytes(damage(entry.read_bytes()))
        builds.clear()
        assert (total(), total(), len(builds)) == (5050, 5050, 1)


def test_a_folder_that_cannot_be_used_costs_only_compilations(total, tmp_path):
    (tmp_path / "file").touch()
    assert total(folder=tmp_path / "file") == total(folder=tmp_path / "file" / "beneath") == 5050
    total()
    for entry in entries(tmp_path):
        entry.unlink()
        entry.mkdir()
    assert total() == 5050
    assert not list(tmp_path.glob("*.partial"))


def test_a_compiler_that_was_replaced_while_it_ran_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_IMPORTED", 0)
    monkeypatch.setattr(cache, "_own_digest", cache._own_digest.__wrapped__)
    assert cache.DiskCache(str(tmp_path), 1 << 20)("key", lambda: b"old") == b"old"
    assert not entries(tmp_path)


@needs_posix
def test_an_entry_that_others_could_have_written_is_not_run(tmp_path):
    store = cache.DiskCache(str(tmp_path), 1 << 20)
    store("key", lambda: b"old")
    entries(tmp_path)[0].chmod(0o666)
    assert (store("key", lambda: b"new"), store("key", lambda: b"newer")) == (b"new", b"new")


def test_the_size_stays_under_the_cap_and_what_is_in_use_stays(tmp_path):
    store, users_file = cache.DiskCache(str(tmp_path), 20_000), tmp_path / "notes.lwc"
    users_file.write_bytes(bytes(50_000))
    store("in use", lambda: b"first")
    for number in range(100):
        store(str(number), lambda: bytes(1000))
        for status, path in store.entries():  # a file system's clock may be too coarse to tell them apart
            os.utime(path, (0, status.st_mtime - 10))
        assert store("in use", lambda: b"again") == b"first"
        assert sum(status.st_size for status, _ in store.entries()) <= 20_000
    assert len(store.entries()) > 10 and users_file.exists()


def test_processes_share_the_default_folder(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    if not cache.default_folder().is_relative_to(tmp_path):
        pytest.skip("this platform's cache folder cannot be moved")
    program = write_program(
        tmp_path / "program.py",
        """
        SCALE = int(sys.argv[1])

        @ti.kernel
        def scaled(n: ti.i32) -> ti.i32:
            return SCALE * n

        print(scaled(7))
        """,
    )
    files = []
    for _ in ("cold", "warm"):
        processes = [start_python(program, scale) for scale in (1, 1, 2)]
        assert list(map(output_of, processes)) == ["7", "7", "14"]
        files.append({path.name: path.stat().st_ino for path in cache.default_folder().iterdir()})
    assert files[0] == files[1] and len(files[0]) >= 2


def test_the_command_shows_and_clears(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TI_OFFLINE_CACHE_FILE_PATH", str(tmp_path))
    (tmp_path / "notes.txt").touch()
    for key in "ab":
        cache.DiskCache(str(tmp_path), 1 << 30)(key, lambda: bytes(1 << 20))
    assert main(["cache"]) == 0
    assert capsys.readouterr().out == f"{tmp_path}\n2 entries, 2.0 MiB of at most 256 MiB\n"
    assert main(["cache", "clear", "--folder", str(tmp_path / "missing")]) == main(["cache", "clear"]) == 0
    assert "Removed 2 entries" in capsys.readouterr().out
    assert [path.name for path in Path(tmp_path).iterdir()] == ["notes.txt"]


def test_kernels_with_equal_bodies_are_kept_apart(init, tmp_path):
    def scaled(result_type):
        @ti.kernel
        def run(x: ti.f32) -> result_type:
            return x * 2.5

        return run(3.0)

    for _ in range(2):
        init(offline_cache=True, offline_cache_file_path=tmp_path)
        assert (scaled(ti.i32), scaled(ti.f32)) == (7, 7.5)
