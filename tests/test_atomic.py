"""Writing a file keeps what the user made of its path, and leaves nothing else behind."""

import hashlib
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing, write_text

WRITER = """
import os, sys
from pathlib import Path
from qkov.store.atomic import replacing
with replacing(Path(sys.argv[1])) as partial:
    partial.write_text("other")
    if sys.argv[2] == "killed":
        os._exit(0)
"""


def write_in_another_process(file, fate):
    subprocess.run([sys.executable, "-c", WRITER, file, fate], check=True)


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    (tmp_path / "link").symlink_to("page.html")
    if exists:
        (tmp_path / "page.html").write_text("old")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "page.html").read_text() == "new"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_dvc_s_cache_is_never_written_to(tmp_path, link):
    from dvc_data.hashfile.db.local import LocalHashFileDB
    from dvc_objects.fs import localfs

    cache, md5 = LocalHashFileDB(localfs, str(tmp_path / "store")), hashlib.md5(b"old").hexdigest()
    cache.add_bytes(md5, b"old")
    cached = Path(cache.oid_to_path(md5))
    link(tmp_path / "output", cached)
    write_text(tmp_path / "output", "new")
    assert (tmp_path / "output").read_text() == "new"
    assert cached.read_text() == "old"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_permissions_are_kept_and_nobody_else_reads_the_partial_file(tmp_path, mode):
    file = tmp_path / "page.html"
    file.touch()
    file.chmod(mode)
    with replacing(file) as partial:
        partial.write_text("secret")
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert stat.S_IMODE(file.stat().st_mode) == mode


def test_a_new_file_has_the_permissions_of_any_other(tmp_path):
    (tmp_path / "plain").touch()
    write_text(tmp_path / "new", "page")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_an_error_names_the_file_and_not_its_partial_copy(tmp_path):
    file = tmp_path / ("long" * 62)  # a name that has no room for an ending
    with pytest.raises(OSError, match="too long") as error:
        write_text(file, "page")
    assert error.value.filename == str(file)


def test_a_pipe_gets_the_text(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "page")
    assert os.read(reader, 100) == b"page"
    os.close(reader)
    assert (tmp_path / "pipe").is_fifo()


def test_a_folder_is_refused():
    with pytest.raises(QkovError, match=r"^\. is a folder"):
        write_text(Path(), "page")


def test_of_several_writers_at_once_the_last_wins(tmp_path):
    file = tmp_path / "page.html"
    with replacing(file) as partial, ThreadPoolExecutor() as pool:
        partial.write_text("last")
        write_in_another_process(file, "finished")
        pool.submit(write_text, file, "a thread's").result()
    assert file.read_text() == "last"
    assert list(tmp_path.iterdir()) == [file]


def test_what_killed_writers_leave_does_not_pile_up(tmp_path):
    file = tmp_path / "page[1].html"
    for _ in range(2):
        write_in_another_process(file, "killed")
        assert len(list(tmp_path.iterdir())) == 1
    write_text(file, "whole")
    assert list(tmp_path.iterdir()) == [file]
