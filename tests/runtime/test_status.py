import json
import sys

import pytest

SERVER = """
    import multiprocessing, os, subprocess, sys, time

    def work(ready):
        from lib import m
        for n in (1, 1, 2):
            m.f(n)
        ready.set()
        time.sleep(600)

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        ready = context.Event()
        worker = context.Process(target=work, args=(ready,), daemon=True)
        worker.start()
        ready.wait(60)
        code = "import sys; print(flush=True); sys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        stock = subprocess.Popen([sys.executable, "-c", code], env={}, **pipes)
        stock.stdout.readline()
        print(worker.pid, stock.pid, flush=True)
        while not os.path.exists("stop"):
            time.sleep(0.01)
        worker.kill()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_server_from_outside_and_at_its_exit(project, method):
    project.module("m", "def f(n):\n    return 'old'\n")
    project.module("unused", "def f():\n    return 'old'\n")
    project.simple("r", "'old'", "'new'", when="{ n = 1 }")
    project.simple("idle", "'old'", "'new'", module="unused")
    project.recipe("all", 'include = ["r"]')
    with project.start(sys.executable, project.write("serve.py", SERVER), method, KPATCH="all,idle") as server:
        try:
            worker, stock = map(int, server.stdout.readline().split())
            healthy = project.kpatch("status", "--json", "--pid", server.pid, "--require", "r", "all.toml")
            unhealthy = project.kpatch("status", "--require", "idle", "other/r.toml")
        finally:
            project.write("stop", "")
        _, log = server.communicate()
    entries = [each for each in json.loads(healthy.stdout)["recipes"] if each["name"] == "r"]
    seen = {each["pid"]: (each["state"], each["patched"], each["original"]) for each in entries}
    assert (healthy.returncode, seen[server.pid], seen[worker]) == (0, ("armed", 0, 0), ("live", 2, 1))
    assert (unhealthy.returncode, unhealthy.stderr) == (
        1,
        "error: idle is live in no process\nerror: other/r.toml is live in no process\n",
    )
    assert stock in [each["pid"] for each in json.loads(healthy.stdout)["unpatched"]]
    assert str(worker) in unhealthy.stdout
    assert [line for line in log.splitlines() if "never" in line] == [
        "kpatch: idle never went live: lib.unused.f was not imported, in this process or its children"
    ]
    assert project.kpatch("status", "--pid", server.pid).stderr == f"error: there is no process {server.pid}\n"
