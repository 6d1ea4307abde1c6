"""Against a real cluster that was started beforehand, and so knows nothing of the driver's environment."""

import sys
import tempfile

import pytest

LOCAL_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
CLUSTER = """
    import sys, time, ray
    from ray._private.node import Node

    # Even with the dashboard and the statistics off, this process would ask the network which cloud it is in.
    assert Node.start_api_server
    Node.start_api_server = lambda *args, **kwargs: None
    context = ray.init(
        num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1",
        _temp_dir=sys.argv[1],
    )
    print(context.address_info["gcs_address"], flush=True)
    time.sleep(600)
"""
DRIVER = """
    import os, sys, ray, kpatch

    def own_hook():
        os.environ["OWN_HOOK"] = "ran"

    def report():
        from lib import m
        return m.f(), os.environ.get("OWN_HOOK"), os.environ.get("OWN_VARIABLE")

    @ray.remote
    class Actor:
        def report(self):
            return report()

    task = ray.remote(report)
    ray.init(sys.argv[1], _node_ip_address="127.0.0.1", runtime_env={"worker_process_setup_hook": own_hook})
    with kpatch.apply("r"):
        os.remove("r.toml")
        actor = Actor.options(runtime_env={"env_vars": {"OWN_VARIABLE": "set"}}).remote()
        results = ray.get([actor.report.remote(), task.remote()])
    print("results", [*results, ray.get(task.remote())])
"""


def test_actors_and_tasks_run_what_the_driver_has_applied(project):
    pytest.importorskip("ray")
    project.module("m", "def f():\n    return 'old'\n")
    project.simple("r", "'old'", "'new'")
    variables = {**LOCAL_ONLY, "HOME": str(project.folder), "RAY_raylet_start_wait_time_s": "200"}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,  # Ray's sockets need a short path.
        project.start(sys.executable, project.write("cluster.py", CLUSTER), folder, **variables) as cluster,
    ):
        try:
            address = cluster.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), address or cluster.stderr.read()
            done = project.run(sys.executable, project.write("driver.py", DRIVER), address, **variables)
        finally:
            cluster.terminate()
            cluster.communicate()
    expected = [("new", "ran", "set"), ("new", "ran", None), ("old", "ran", None)]
    assert f"results {expected}" in done.stdout, done.stderr
