"""aiter starts processes while it is imported, which must not stop `verify` from remembering the original side."""

from support import flydsl_path


def test_the_original_side_of_aiter_is_remembered(project, aiter_at):
    command = ("verify", "iter115", "--source", aiter_at("v0.1.14"), "--on", "cpu")
    first, second = (project.kpatch(*command, path=flydsl_path("0.1.7")) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0)
    assert "from an earlier run" not in first.stderr
    assert "from an earlier run" in second.stderr
