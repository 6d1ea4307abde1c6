"""Runs scripts in forks of one process that has imported torch, which takes longer than most scripts do.

A fork has imported neither kpatch nor any kernel library, and applies KPATCH as a new Python would.
"""

import json
import os
import runpy
import subprocess
import sys
import traceback


class Forker:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen([sys.executable, __file__], text=True, **pipes)

    def python(self, project, code, path="", **variables):
        """As `Project.python`."""
        request = {
            "script": project.write("script.py", code),
            "path": [str(project.folder), *filter(None, [path])],
            "variables": {"KPATCH_PATH": str(project.folder), **variables},
        }
        print(json.dumps(request), file=self._server.stdin, flush=True)
        status = int(self._server.stdout.readline())
        assert status == 0, (project.folder / "stderr").read_text()
        return (project.folder / "stdout").read_text().strip()

    def close(self):
        self._server.communicate()


def _run(script, path, variables):
    os.chdir(os.path.dirname(script))
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.path[:1] = path
    os.environ.update(variables)
    try:
        from kpatch.runtime import children

        children.start()
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    import torch  # noqa: F401

    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            _run(**json.loads(line))
        print(os.waitpid(child, 0)[1], flush=True)
