import subprocess
import sys

import pytest

from eas_neuro import UserError
from eas_neuro.files import check_output, replacing


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "boxes.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("boxes.csv", "old")]


def test_a_kill_leaves_the_old_file(tmp_path):
    (path := tmp_path / "boxes.csv").write_text("old")
    program = f"""
import os, pathlib
from eas_neuro.files import replacing
with replacing(pathlib.Path({str(path)!r})) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert path.read_text() == "old"


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink() and path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("kind", ["symlink_to", "hardlink_to"])
def test_an_input_under_another_name_is_still_an_input(tmp_path, kind):
    (original := tmp_path / "input").touch()
    getattr(alias := tmp_path / "alias", kind)(original)
    with pytest.raises(UserError, match="would replace"):
        check_output(alias, original)


def test_an_unwritable_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # Permissions do not bind root.
    with pytest.raises(UserError, match="not writable"):
        check_output(tmp_path / "boxes.csv")


def test_a_link_that_leads_to_itself_is_replaced(tmp_path):
    (loop := tmp_path / "loop.csv").symlink_to("loop.csv")
    with replacing(loop) as draft:
        draft.write_text("new")
    assert loop.read_text() == "new"
