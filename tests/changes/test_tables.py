"""`[[table]]`, on a small stand-in for aiter's files."""

import json

import pytest

CORE = """
    import os
    ROOT = os.path.dirname(os.path.dirname(__file__))
    AITER_CONFIG_GEMM = os.getenv("AITER_CONFIG_GEMM", f"{ROOT}/configs/tuned_gemm.csv")
"""
STOCK = "cu_num,M,N,splitK,us,kernelName\n256,16,512,0,1.5,small\n256,256,512,0,9.25,large\n304,16,512,1,2.5,other\n"
SHOW = "from aiter.jit import core\nprint(open(core.AITER_CONFIG_GEMM).read())"
ADDED = "cu_num,M,N,splitK,us,kernelName\n256,32,512,2,1.75,mine\n"


@pytest.fixture
def aiter(project):
    for name, text in {
        "__init__.py": "",
        "jit/__init__.py": "",
        "jit/core.py": CORE,
        "configs/tuned_gemm.csv": STOCK,
        "configs/untuned_gemm.csv": "M,N\n",
    }.items():
        project.write(f"aiter/{name}", text)
    yield project
    assert (project.folder / "aiter/configs/tuned_gemm.csv").read_text() == STOCK


def table(project, body, name="rows"):
    return project.recipe(name, f'[[table]]\nname = "tuned_gemm"\n{body}')


def new_lines(project, recipes="rows", **variables):
    lines = project.python(SHOW, KPATCH=recipes, **variables).splitlines()
    return [line for line in lines if line not in STOCK.splitlines()], len(lines) - 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('rows = [{ kernelname = "mine", N = 512, M = 32, cu_num = 256 }]', (["256,32,512,0,0,mine"], 4)),
        ("rows = [{ cu_num = 256, M = 16, N = 512, splitK = 4.0 }]", (["256,16,512,4,1.5,small"], 3)),
        ('where = "M > 16"\nset = { splitK = 2 }', (["256,256,512,2,9.25,large"], 3)),
        ("where = { cu_num = 304 }\nset = { splitK = 2 }", (["304,16,512,2,2.5,other"], 3)),
        ("nearest = [{ cu_num = 256, M = 128, N = 512 }]", (["256,128,512,0,0,large"], 4)),
        ("rows = [{ cu_num = 256, M = 16, N = 512, kernelName = 'a,\"b' }]", (['256,16,512,0,1.5,"a,""b"'], 3)),
    ],
)
def test_rows(aiter, body, expected):
    table(aiter, body)
    assert new_lines(aiter) == expected


@pytest.mark.parametrize(
    "content",
    [
        ADDED.encode(),
        ADDED.replace("\n", "\r\n").encode("utf-8-sig"),
        ADDED.replace(",", "\t").encode(),
        ("\n" + ADDED.replace(",", ";").replace("kernelName", "KERNELNAME") + ";;;;;\n").encode(),
        b",kernelName, us,splitK,N,M,cu_num\n0,mine,1.75,2.0,512,32,256\n",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(aiter, content):
    aiter.write("rows.csv", content)
    table(aiter, 'file = "rows.csv"')
    assert new_lines(aiter) == (["256,32,512,2,1.75,mine"], 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ADDED + "256,32,512,0,1,twin\n", "rows.csv line 3: the same key as rows.csv line 2"),
        (ADDED + "256,64,512\n", "rows.csv line 3: it has 3 cells"),
        (ADDED.replace(",2,", ",two,"), "rows.csv line 2: splitK must be a whole number"),
        (ADDED.replace(",", ";").replace("1.75", "1,75"), "decimal point"),
        (ADDED.replace("512", "32.000"), "no thousands separator"),
        (ADDED.replace("splitK", "splitX"), "did you mean 'splitK'"),
        (ADDED.replace("Name", "Name,notes").replace("mine", "mine,good"), "delete it if it is your own"),
        ("M,N\n1,2\n", "it lacks cu_num"),
    ],
)
def test_a_bad_row_is_named(aiter, content, message):
    aiter.write("rows.csv", content)
    done = aiter.kpatch("check", table(aiter, 'file = "rows.csv"'))
    assert done.returncode in (1, 2)
    assert message in done.stdout + done.stderr


TYPED = "gfx,cu_num,M,dtype,act,us,kernelName\ngfx950,256,16,torch.int8,Act.Silu,1.5,small\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("228,32,torch.float16,Act.Gelu", "applies"),
        ("120,32,torch.int8,Act.Silu", "which GPU has cu_num = 120"),
        ("256,32,int8,Act.Silu", "did you mean 'torch.int8'"),
        ("256,32,torch.half,Act.Silu", "not how torch prints a dtype"),
        ("256,32,torch.int8,Silu", "did you mean 'Act.Silu'"),
        ("256,32,torch.int8,Act.Gel", "is no Act that this aiter uses"),
        ("256,0,torch.int8,Act.Silu", "M = 0 is no positive number"),
    ],
)
def test_a_row_that_aiter_would_never_match_is_refused(aiter, row, message):
    aiter.write("aiter/ops.py", "default = Act.Gelu")
    aiter.write("aiter/configs/untuned_gemm.csv", "M,dtype,act\n")
    aiter.write("rows.csv", f"cu_num,M,dtype,act,kernelName\n{row},mine\n")
    done = aiter.kpatch("check", table(aiter, 'file = "rows.csv"'), AITER_CONFIG_GEMM=aiter.write("own.csv", TYPED))
    assert message in done.stdout + done.stderr


def test_the_users_own_table_is_the_base(aiter):
    table(aiter, "where = { M = 32 }\nset = { splitK = 8 }")
    assert new_lines(aiter, AITER_CONFIG_GEMM=aiter.write("own.csv", ADDED)) == (["256,32,512,8,1.75,mine"], 1)


def test_two_recipes_share_a_table_unless_they_disagree(aiter):
    for name, size, split in (("a", 16, 2), ("b", 256, 2), ("c", 16, 4)):
        table(aiter, f"rows = [{{ cu_num = 256, M = {size}, N = 512, splitK = {split} }}]", name)
    assert new_lines(aiter, "a,b") == (["256,16,512,2,1.5,small", "256,256,512,2,9.25,large"], 3)
    with pytest.raises(AssertionError, match="two tables set the row cu_num=256 M=16 N=512"):
        new_lines(aiter, "a,c")


def test_states_and_diff(aiter):
    done = aiter.kpatch("check", "--json", table(aiter, "rows = [{ cu_num = 256, M = 16, N = 512, splitK = 0 }]"))
    assert json.loads(done.stdout)["recipes"][0]["state"] == "not-needed"
    done = aiter.kpatch("diff", table(aiter, "rows = [{ cu_num = 256, M = 16, N = 512, splitK = 2 }]"))
    assert "-256,16,512,0,1.5,small\n    +256,16,512,2,1.5,small\n" in done.stderr  # A diff cannot hold rows.


def test_an_edited_csv_is_recorded(aiter):
    aiter.commit()
    aiter.write("aiter/configs/tuned_gemm.csv", STOCK + ADDED.splitlines()[1])
    assert aiter.kpatch("record", "-o", "rows.toml").returncode == 0
    aiter.git("checkout", ".")
    assert new_lines(aiter) == (["256,32,512,2,1.75,mine"], 4)


@pytest.mark.parametrize("keep_history", [True, False])
def test_rows_are_taken_from_a_diff_for_another_version(aiter, keep_history):
    name = "aiter/configs/tuned_gemm.csv"
    older = STOCK.replace("2.5,other", "3.5,older")
    aiter.write(name, older)
    aiter.commit()
    aiter.write(name, older + ADDED.splitlines()[1] + "\n")
    aiter.write("rows.diff", aiter.run("git", "diff").stdout.encode())
    aiter.write(name, STOCK)
    if not keep_history:
        (aiter.folder / ".git").rename(aiter.folder / "no-git")
    assert "merged" in aiter.kpatch("record", "--diff", "rows.diff", "-o", "rows.toml").stdout
    assert new_lines(aiter) == (["256,32,512,2,1.75,mine"], 4)
