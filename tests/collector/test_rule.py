"""A wrapper takes no lock that the program or the loader can hold, and is safe in a signal handler.

The collector is compiled to assembly, and every name that a function mentions is followed.
"""

import re
import sys
from collections import defaultdict

import pytest
from harm import NATIVE

from harness import run

# These take no lock and allocate nothing.
SAFE = set(
    """
    __errno_location clock_gettime getpid sched_getcpu syscall
    memcpy memmove memset strchr strcmp strcpy strcspn strlen strncmp strnlen strpbrk strrchr
    strspn strstr strtok_r
    dirfd fileno_unlocked getenv program_invocation_short_name
    AnnotateIgnoreReadsBegin AnnotateIgnoreReadsEnd
    """.split()  # noqa: SIM905
)
# Holding the lock, or on the writer's thread, nothing may wait for the program either.
SAFE_FOR_START_AND_WRITER = SAFE | set(
    "__clone __sched_cpucount access getauxval gethostname mkdir prctl readlink sched_getaffinity "  # noqa: SIM905
    "uname".split()
)
# The wrappers of fprintf call these in its place.
STAND_INS = {"vfprintf", "__vfprintf_chk"}
COMPILERS_OWN = re.compile(r"_GLOBAL_OFFSET_TABLE_|__aarch64_\w+|__stack_chk_\w+|__st\w+_vapro_\w+")
# The one exception: the call that starts the recording makes threads and adds hooks.
START = "process.c:process_start"
LOADER = "loader.c:loader_run"


@pytest.fixture(scope="module")
def mentions(tmp_path_factory):
    """For each "file:function", the functions and the outside names that it mentions."""
    folder = tmp_path_factory.mktemp("assembly")
    run([sys.executable, NATIVE / "generate.py", NATIVE / "calls.txt", folder])
    flags = ["-S", "-O0", "-D_GNU_SOURCE", '-DVAPRO_VERSION=""', "-ftls-model=initial-exec", "-I."]
    run(["cc", *flags, "-fPIC", *sorted((NATIVE / "src").glob("*.c"))], cwd=folder)
    defined, exported, named = set(), {}, defaultdict(set)
    for path in folder.glob("*.s"):
        file, function, text = f"{path.stem}.c", None, path.read_text()
        functions = set(re.findall(r"\.type\s+(\S+), [@%]function", text))
        own = set(re.findall(r"^([\w.]+):", text, re.M) + re.findall(r"\.comm\s+([\w.]+)", text))
        defined |= {f"{file}:{name}" for name in functions}
        exported |= {name: f"{file}:{name}" for name in re.findall(r"\.globl\s+(\S+)", text)}
        outside = outside_names(path) - own
        for line in text.splitlines():
            if line.endswith(":") and line[:-1] in functions:
                function = f"{file}:{line[:-1]}"
            elif line.startswith("\t.size"):
                function = None
            elif function and not line.startswith("\t."):
                words = set(re.findall(r"[A-Za-z_][\w.]*", line.split(maxsplit=1)[-1]))
                named[function] |= {f"{file}:{word}" for word in words & functions}
                named[function] |= words & outside
    return {each: {exported.get(name, name) for name in named[each]} for each in defined}


def outside_names(assembly):
    run(["cc", "-c", assembly, "-o", assembly.with_suffix(".o")])
    listing = run(["nm", "--undefined-only", assembly.with_suffix(".o")]).stdout
    return {name for name in listing.split()[1::2] if not COMPILERS_OWN.fullmatch(name)}


def reached(mentions, roots, stop=()):
    """Every name that the roots lead to, with the way there."""
    ways, queue = {root: [root] for root in roots}, list(roots)
    for function in queue:
        for name in mentions.get(function, set()) - ways.keys() - set(stop):
            ways[name] = [*ways[function], name]
            queue.append(name)
    return ways


def breaches(ways, allowed):
    outside = {name for name in ways if ":" not in name} - allowed
    return [" > ".join(ways[name]) for name in sorted(outside | ways.keys() & {LOADER})]


def users_of(mentions, name, among):
    return {function for function in among if name in mentions.get(function, ())}


def test_wrappers_reach_only_what_is_safe(mentions):
    roots = [name for name in mentions if ":wrap_" in name]
    assert len(roots) > 700
    roots += ["sections.c:vapro_mark_v1", "escapes.c:on_unwinding", "threads.c:thread_end"]
    roots += [name for name in mentions if name.startswith("bridge.c:python_")]
    ways = reached(mentions, roots, stop=[START])
    assert {"sites.c:define_native", "tables.c:put_column", "lock.c:lock_take"} <= ways.keys()
    assert not breaches(ways, SAFE | STAND_INS)
    assert users_of(mentions, "vfprintf", ways) == {"io.c:wrap_fprintf"}
    # These only set a thread's key, which is one of the first.
    key_setters = {"threads.c:thread_start", "threads.c:thread_end"}
    assert users_of(mentions, "loader.c:thread_calls", ways) == key_setters


def test_the_writer_and_a_forked_child_wait_for_nothing_of_the_programs(mentions):
    roots = ["writer.c:run", "process.c:prepare", "process.c:in_forked_child"]
    assert set(roots) <= mentions.keys()
    assert not breaches(reached(mentions, roots), SAFE_FOR_START_AND_WRITER)


def test_page_protection_changes_only_inside_the_loader(mentions):
    """The work that is handed to loader_run is the only way to a slot."""
    work = ["hooks.c:refresh", "hooks.c:add_io", "hooks.c:prepare_lookup"]
    others = [name for name in mentions if name not in reached(mentions, work)]
    assert "objects.c:object_overwrite" in reached(mentions, work)
    assert "objects.c:object_overwrite" not in reached(mentions, others, stop=work)
    for name in work:
        assert all(LOADER in mentions[user] for user in users_of(mentions, name, others))


def test_no_lock_is_used_that_a_fork_would_leave_held(mentions):
    names = set().union(*mentions.values())
    risky = re.compile(r"dl_iterate_phdr|dladdr|mprotect|pthread_(mutex|rwlock|spin|once|cond).*")
    assert not list(filter(risky.fullmatch, names))


def test_the_search_does_see_the_exception(mentions):
    found = " ".join(breaches(reached(mentions, [START]), SAFE_FOR_START_AND_WRITER))
    assert LOADER in found and "realpath" in found
