"""The collector starts however a rank was made, and changes nothing that the job can see."""

import sys
from pathlib import Path

import pytest

import vapro
from harness import PROGRAMS, RECORD, need_module, recorded, run, torch_ranks, torchrun

LOOP = """
import sys, torch
model = torch.nn.Linear(2, 2)
for _ in range(8):
    model(torch.ones(2)).sum().backward()
"""

# A finder that asks all the others, as monitoring agents' do, and that changes torch as it loads.
OTHER_TORCH = """
import sys

class Finder:
    def find_spec(self, name, path, target=None):
        others = (each.find_spec(name, path) for each in sys.meta_path if each is not self)
        spec = next(filter(None, others), None) if name.startswith("torch.") else None
        if name == "torch.cuda.streams":
            spec.loader.exec_module = with_more_parameters(spec.loader.exec_module)
        return spec

def with_more_parameters(execute):
    def exec_module(module):
        execute(module)
        module.Event.record = module.Event.wait = lambda self, stream=None, *, flags=0: flags
    return exec_module

sys.meta_path.insert(0, Finder())
import torch
del torch.compiler.is_dynamo_compiling
print(torch.cuda.Event.record(None, flags=1), torch.cuda.Event.wait(None, flags=2))
"""


@pytest.fixture(autouse=True)
def torch_is_installed():
    need_module("torch")


def phases_in(folder, launch=None):
    events = vapro.load(folder, launch=launch).events
    return set(events.function[events.name == "phase_end"])


def test_results_and_compilation_are_identical():
    bare = run(torch_ranks("exact.py")).stdout
    done, report = recorded(torch_ranks("exact.py"))
    assert done.stdout == bare and len(bare.splitlines()) == 16
    assert bare.endswith("RuntimeError RuntimeError SystemExit\n")
    assert not any("not fully recorded" in each for each in report["warnings"])
    events = vapro.load("run").events
    assert {"all_gather", "reduce_scatter"} <= set(events.name)
    # Ten ways of training make at least one a step, also from compiled graphs.
    assert report["calls"]["all_reduce"] >= 2 * 10 * 4


def test_nothing_loads_before_torch_and_the_users_sitecustomize_runs():
    Path("sitecustomize.py").write_text("import sys; sys.mine = True")
    script = (
        "import sys; print(sys.mine, [name for name in sys.modules if 'vapro' in name[:6]])" + LOOP
    )
    done, _ = recorded([sys.executable, "-c", script], {"PYTHONPATH": "."})
    assert done.stdout == "True []\n"
    assert phases_in("run") == {"forward Linear", "backward"}


def test_an_isolated_interpreter_without_vapro():
    import importlib.util

    packages = Path(importlib.util.find_spec("torch").origin).parent.parent
    Path("packages").mkdir()
    for each in packages.iterdir():
        if "vapro" not in each.name:
            Path("packages", each.name).symlink_to(each)
    start = "import sys, importlib.util; sys.path.append('packages')\n"
    start += "assert not importlib.util.find_spec('vapro_collectors')"
    recorded([sys.executable, "-I", "-S", "-c", start + LOOP])
    assert phases_in("run") == {"forward Linear", "backward"}


def test_a_torch_with_other_internals_warns_once():
    broken = "import torch; del torch._C._dispatch_keyset_full_after"
    broken += ", torch._C._autograd._get_sequence_nr"
    done, report = recorded([sys.executable, "-c", broken + LOOP + "print('done')"])
    assert done.stdout == "done\n"
    assert done.stderr.count("vapro: collectives are not fully recorded") == 1
    assert "vapro: workloads" not in done.stderr
    assert any("workloads are not fully recorded" in each for each in report["warnings"])
    assert phases_in("run") == {"forward Linear", "backward"}


def test_no_failure_of_the_collector_reaches_the_job():
    done = run([*RECORD, *torch_ranks("sabotage.py", ranks=1)])
    assert done.stdout.startswith("tried "), done.stdout
    assert int(done.stdout.split()[1]) > 50 and "Traceback" not in done.stderr


def test_a_torch_with_other_functions_and_another_import_hook():
    Path("other.py").write_text(OTHER_TORCH + LOOP + "print('done')")
    assert run([*RECORD, sys.executable, "other.py"]).stdout == "1 2\ndone\n"
    assert phases_in("run") == {"forward Linear", "backward"}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_belong_to_their_rank_once(method):
    Path("item").write_bytes(bytes(1000))
    script = PROGRAMS / "pytorch/loaders.py"
    _, report = recorded([sys.executable, script, method, Path("store").absolute()])
    assert (report["ranks"], vapro.load("run").warnings) == (2, [])
    assert len(list(Path("run").glob("*.vapro"))) == 2
    epochs = 1 + (method == "fork")
    assert report["calls"]["all_reduce"] == 2 * 12 * epochs
    for rank in vapro.load("run")._job.ranks:
        workers = rank.logs["workers"]
        assert workers["batches"].sum() == 12 * epochs
        assert workers["reads"].sum() == pytest.approx(4800 * epochs, abs=50)
    assert report["calls"]["read"] >= 2 * 4800 * epochs
    assert "sum" in set(vapro.load("run").events.function)


def test_a_job_that_only_imported_is_not_called_normal():
    script = "import torch.distributed as d; d.init_process_group('gloo'); import torch._dynamo"
    Path("imports.py").write_text(script)
    assert recorded(torch_ranks(Path("imports.py").absolute()))[1]["verdict"] == "insufficient_data"


def test_elastic_restarts_are_kept_apart():
    Path("fails_once.py").write_text(
        "import os, time, torch, torch.distributed as dist\n"
        "attempt = int(os.environ['TORCHELASTIC_RESTART_COUNT'])\n"
        "dist.init_process_group('gloo', f'file://{os.getcwd()}/store{attempt}',\n"
        "    rank=int(os.environ['RANK']), world_size=2)\n"
        "for _ in range(10 + 10 * attempt):\n"
        "    dist.all_reduce(torch.ones(1))\n"
        "time.sleep(1.5)\n"
        "raise SystemExit(1 - attempt)\n"
    )
    _, report = recorded(torchrun(Path("fails_once.py").absolute(), options=["--max-restarts=1"]))
    assert "2 launches" in report["warnings"][0]
    assert [vapro.load("run", launch=n).calls["all_reduce"] for n in (1, 2)] == [20, 40]
