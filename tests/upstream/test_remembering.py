"""aiter starts processes while it is imported, which must not stop `verify` from remembering the original side."""

from support import flydsl_path


def test_the_original_side_of_aiter_is_remembered(project, aiter_at):
    patch = """
        [[patch]]
        module = "aiter.ops.flydsl.moe_kernels"
        function = "flydsl_moe_stage2"
        edit = [{ find = "token_num = inter_states.shape[0]", replace = "token_num = len(inter_states)" }]

        [check]
        workload = "moe-stage2"
        cases = [{ tokens = 1, experts = 9, model_dim = 512, inter_dim = 512 }]
    """
    command = ("verify", project.write("length.toml", patch), "--source", aiter_at("v0.1.14"), "--on", "cpu")
    first, second = (project.kpatch(*command, path=flydsl_path("0.1.7")) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0)
    assert "from an earlier run" not in first.stderr
    assert "from an earlier run" in second.stderr
