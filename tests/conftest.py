import os
import signal

import pytest

import machine
from harness import MPIS, Mpi, Recorder


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail tests that lack a package")
    parser.addoption("--sanitized", metavar="LIBRARY", help="record with this sanitized build")


def pytest_configure(config):
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    # Under nohup or a script's &, jobs would inherit these as ignored. A handler ends at exec.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "install" in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def shared_cores(request, monkeypatch):
    """Ranks that spin while they wait would hold up the tests beside them."""
    if not request.node.get_closest_marker("alone"):
        monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")


@pytest.fixture(autouse=True)
def machine_counts():
    machine.start_counting()


@pytest.fixture(scope="session")
def mpis(tmp_path_factory):
    return {name: Mpi(name, tmp_path_factory.mktemp(name)) for name in MPIS}


@pytest.fixture(params=MPIS)
def any_mpi(request, mpis):
    return mpis[request.param].required()


@pytest.fixture(params=["openmpi4", "mpich4"])
def system_mpi(request, mpis):
    return mpis[request.param].required()


@pytest.fixture
def mpi(mpis):
    return mpis["openmpi4"].required()


@pytest.fixture
def recorder(request, tmp_path):
    return Recorder(tmp_path / "recording", request.config.getoption("--sanitized"))
