"""The programs whose logs are known. To add one, add an entry here and a sample to its test."""

from __future__ import annotations

from itertools import permutations

from .application import (
    BATCH,
    CHECKPOINT,
    CRASH,
    EVALUATION,
    OUTPUT,
    PAUSE,
    RESTART,
    RESUME,
    START,
    WORK,
    Application,
)

NUMBER = r"\d[\d,]*(?:\.\d*)?(?:[eE][-+]?\d+)?"
DATE = r"(?P<timestamp>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?)"
EPOCH_AND_STEP = r"\[(?P<epoch>\d+)\]\[ *(?P<step>\d+)/(?P<total>\d+)\]"
MLLOG_TIME = r'"time_ms": (?P<timestamp_ms>[\d.]+)'
MLLOG_STEP = r'"step(?:_num)?": (?P<step>\d+)'
MLLOG_SAMPLES = r'"samples_count": (?P<samples>\d+)'
MLLOG_LOSS = (
    r'"key": "(?:train_loss"|tracked_stats", "value": \{[^}]*"(?:reduced_|)(?:train_)?loss")'
)
MLLOG_MARKS = {
    BATCH: r'"key": "global_batch_size", "value": (?P<batch>\d+)',
    START: r'"key": "run_start"|:::MLL \S+ run_start',
    PAUSE: r'"key": "eval_start"|:::MLL \S+ eval_start',
    RESUME: r'"key": "eval_stop"|:::MLL \S+ eval_stop',
    RESTART: r'"key": "run_start"|:::MLL \S+ run_start',
}
SCF_ITERATION = r"\d+ (?:OT \w+|[\w.]+/Diag\.) +0\.\d+E[-+]\d+"
BLOCKS = "The log times blocks of steps, and does not say how many steps each holds."
OPENMMLAB_MARKS = {
    EVALUATION: r'(?:Epoch|Iter) ?\((?:val|test)\)|"mode": ?"val"',
    RESTART: r'resumed epoch|Environment info:|System environment:|"env_info":',
}


def _json_with(*parts: str) -> str:
    """Matches a JSON object that has all the parts, in any order. RE2 cannot look ahead."""
    orders = permutations(f"(?:{part})" for part in parts)
    return r"\{.*(?:" + "|".join(".*".join(order) for order in orders) + ")"


def _mlperf(line: str, *fields: str) -> Application:
    """Its codes write different events, so it has an entry for each."""
    return Application("MLPerf", line, fields=(MLLOG_TIME, *fields), marks=MLLOG_MARKS)


TRAINING = (
    Application(
        "Megatron-LM",
        rf"elapsed time per iteration \((?P<unit>m?s)\): *(?P<duration>{NUMBER})",
        fields=(r"iteration +(?P<step>\d+) */", r"global batch size: *(?P<work>\d+)"),
        marks={RESTART: r"\[before the start of training step\]"},
        repeats_first_step=True,
    ),
    Application(
        "torchtitan",
        r"step: *(?P<step>\d+) +loss:",
        fields=(DATE,),
        also=r"\d:\d\d:\d\d.*\b[tw]ps:",
        signature=r"step: *\d+ +loss:.*\b[tw]ps:",
        marks={RESTART: r"Training starts at step"},
        unless=r"validate step",
        without_times="Its lines need the logger's timestamps.",
    ),
    Application(
        "nanoGPT",
        r"iter (?P<step>\d+): loss ",
        fields=(rf"time (?P<duration_ms>{NUMBER}) ?ms",),
        also=r"time [\d.,]+ ?ms",
        marks={RESTART: r"tokens per iteration will be"},
        is_sampled=True,
    ),
    Application(
        "nanoGPT",  # the speed runs, whose clock stops for validation
        rf"step:(?P<step>\d+)/\d+ .*?train_time: ?(?P<elapsed>{NUMBER})(?P<unit>m?s)",
        starts_at_zero=True,
    ),
    Application(
        "nanochat",
        rf"step +(?P<step>\d+)(?:/\d+)?(?: \([\d.]+%\))? \|.*? dt: (?P<duration_ms>{NUMBER}) ?ms",
        is_sampled=True,
    ),
    Application(
        "llm.c",
        rf"step +(?P<step>\d+)(?:/\d+)? *[|:].*?loss.*?[ (:|=](?P<duration_ms>{NUMBER}) ms\b",
        is_sampled=True,
    ),
    Application(
        "MLPerf",  # reference codes, whose own lines are finer than the events
        rf"(?:TRAIN|Epoch:) {EPOCH_AND_STEP}\s+Time +(?P<duration>{NUMBER})",
        is_sampled=True,
    ),
    _mlperf(rf"{MLLOG_LOSS}.*{MLLOG_SAMPLES}", MLLOG_STEP),
    _mlperf(
        rf'"key": "tracked_stats".*"train_step_tim(?:e|ing in s)": (?P<duration>{NUMBER})',
        r'"(?:samples_count|step)": (?P<order>\d+)',
    ),
    _mlperf(MLLOG_LOSS, MLLOG_STEP),
    # Beside a throughput, a plain "step" may count epochs or samples.
    _mlperf(r'"key": "tracked_stats".*"step_num": (?P<step>\d+)'),
    _mlperf(rf'"key": "block_stop".*{MLLOG_SAMPLES}'),
    Application(
        "fairseq",
        r'\bnum_updates(?:=|": "?)(?P<step>\d+).*\bwall(?:=|": "?)(?P<elapsed>\d+)',
        fields=(DATE,),
        marks={
            RESTART: r"Preparing to load checkpoint",
            CHECKPOINT: r"Preparing to save checkpoint",
            "a new epoch": r"begin training epoch",
        },
    ),
    Application(
        "detectron2",  # its `time` is the mean since the start, which hides every change
        r"(?P<timestamp>\d\d:\d\d:\d\d)\]? d2\.utils\.events\b.*? iter: (?P<step>\d+)",
        marks={RESTART: r"Starting training from iteration", EVALUATION: r"Start inference on"},
        prints_after_crash=True,
    ),
    Application(
        "mmengine or mmcv",
        r"(?:Epoch|Iter)(?:\(train\))? +(?:\[(?P<epoch>\d+)\])?\[ *(?P<step>\d+)/(?P<total>\d+)\]"
        r".* time: (?P<duration>[\d.]+),? +data_time",
        marks=OPENMMLAB_MARKS,
    ),
    Application(
        "mmengine or mmcv",
        _json_with(r'"mode": ?"train"|"(?:base_)?lr":', '"data_time":', r'"time": ?\d'),
        fields=(
            r'"time": ?(?P<duration>[\d.e+-]+)',
            r'"iter": ?(?P<step>\d+)',
            r'"epoch": ?(?P<epoch>\d+)',
        ),
        # mmcv gives a validation's lines an `lr` too. Lines with a rank are a table's rows.
        unless=r'"mode": ?"(?:val|test)"|"rank":',
        marks=OPENMMLAB_MARKS,
    ),
    Application(
        "DeepSpeed",
        rf"steps: (?P<step>\d+) loss: .*iter time \(s\): (?P<duration>{NUMBER})",
        marks={RESTART: r"DeepSpeed info: version"},
    ),
    Application(
        "DeepSpeed",
        rf"{DATE}\] \[INFO\] .*\] step=(?P<step>\d+), skipped=",
        marks={RESTART: r"DeepSpeed info: version"},
    ),
    Application(
        "DeepSpeed",
        rf"{DATE}\] \[INFO\] .*(?:global_step=|\] \d+/)(?P<step>\d+), \w*SamplesPerSec=",
        marks={RESTART: r"DeepSpeed info: version"},
    ),
)

SIMULATIONS = (
    Application(
        "LAMMPS or SPARTA",
        rf"-- Step +(?P<step>\d+) -+ CPU = +(?P<elapsed>{NUMBER})",
        marks={RESTART: r"LAMMPS \(\d", CRASH: r"\bERROR(?::| on proc)"},
        counts_on=True,
        has_stages=True,
    ),
    Application(
        "LAMMPS or SPARTA",
        r"\bStep +(?:[^\s\d]\S* +)*(?:S/)?CPU(?: +[^\s\d]\S*)* *$",
        marks={RESTART: r"(?:LAMMPS|SPARTA) \(\d", CRASH: r"\bERROR(?::| on proc)"},
        signature=r"(?:LAMMPS|SPARTA) \(\d|Loop time of |Per MPI rank memory",
        without_times="Its thermo table has no step times. Add the `cpu` keyword to thermo_style "
        "(stats_style in SPARTA).",
        counts_on=True,
        has_tables=True,
    ),
    Application(
        "WRF",  # the outer domain's time includes that of its nests
        rf"Timing for main.* on domain +1: +(?P<duration>{NUMBER}) elapsed",
        marks={
            OUTPUT: r"Timing for Writing (?:[^r]|r[^e])",
            CHECKPOINT: r"Timing for Writing restart",
            "input": r"Timing for processing",
            RESTART: r"WRF V\S+ MODEL",
            CRASH: r"FATAL CALLED",
        },
        signature=r"WRF V\S+ MODEL",
        without_times="The step times are in the file rsl.error.0000. Analyse that file.",
    ),
    Application(
        "OpenFOAM",  # ExecutionTime is CPU time, and ClockTime has only whole seconds
        rf"ExecutionTime = (?P<cpu>{NUMBER}) s +ClockTime = (?P<elapsed>{NUMBER}) s",
        marks={RESTART: r"Create mesh for time", CRASH: r"FOAM FATAL|sig(?:Fpe|Segv)::sigHandler"},
        signature=r"OpenFOAM: The Open Source CFD Toolbox",
    ),
    Application(
        "NAMD",
        r"TIMING: (?P<step>\d+) +CPU: .*Wall: (?P<elapsed>[\d.]+(?:e[-+]?\d+)?),",
        marks={
            OUTPUT: r"WRITING \w+ TO DCD FILE",
            CHECKPOINT: r"WRITING .* TO RESTART FILE",
            RESTART: r"Info: NAMD \S+ for ",
            CRASH: r"FATAL ERROR",
        },
        signature=r"Info: NAMD \S+ for ",
        without_times="It has no step times. Set `outputTiming` to get them.",
        counts_on=True,
    ),
    Application(
        "VASP",  # the electronic steps, whose number in an ionic step varies
        rf"LOOP: +\w+ time *[\d.,*]+: +\w+ time *(?P<duration>{NUMBER})",
        marks={"new positions": r"Iteration +\d+\( +1\)", RESTART: r" vasp\.\d\S* +\d+\w\w\w\d\d"},
        signature=r" vasp\.\d\S* +\d+\w\w\w\d\d",
        without_times="The step times are in the file OUTCAR. Analyse that file.",
    ),
    Application(
        "CP2K",  # molecular dynamics and optimisation, before and since version 8
        r"(?:MD\| CPU time per MD step \[s\]|CPU TIME \[s\] +=|OPT\| Used time(?: \[s\])?"
        rf"|  Used time +=) +(?P<duration>{NUMBER})",
        marks={WORK: SCF_ITERATION, RESTART: r"PROGRAM STARTED AT", CRASH: r"\[ABORT\]"},
        signature=r"CP2K\| version string",
    ),
    Application(
        "CP2K",  # the iterations of a single energy
        rf"{SCF_ITERATION} +(?P<duration>\d+\.\d)\b",
        marks={"a line search": r"\d OT LS ", RESTART: r"PROGRAM STARTED AT", CRASH: r"\[ABORT\]"},
    ),
    Application(
        "Quantum ESPRESSO",  # despite its words, this is wall time
        rf"total cpu time spent up to now is +(?P<elapsed>{NUMBER}) secs",
        marks={
            "forces": r"Forces acting on atoms",
            "new positions": r"iteration # +1 ",
            RESTART: r"Program \w+ v\.\S+ .*starts on",
            CRASH: r"Error in routine",
        },
        signature=r"Program PWSCF v\.",
    ),
    Application(
        "nekRS",
        rf"step= *(?P<step>\d+) .*elapsedStep= *(?P<duration>{NUMBER})s"
        rf" +elapsedStepSum= *(?P<elapsed>{NUMBER})s",
        marks={RESTART: r"MPI tasks: \d"},
        signature=r"COPYRIGHT \(c\) 2019-\d+ UCHICAGO ARGONNE",
    ),
)

# These say less than a program's own lines, and often come beside them.
LAST_RESORTS = (
    *(
        Application(
            "MLPerf",
            rf'"key": "{key}"|:::MLL \S+ {key}:',
            fields=(MLLOG_TIME, r":::MLL (?P<timestamp>[\d.]+)"),
            marks=MLLOG_MARKS,
            signature=r":::MLL(?:OG)? ",
            note=BLOCKS,
            has_steps=False,
        )
        for key in ("block_stop", "epoch_stop", "eval_start")
    ),
    Application(
        "tqdm",  # as Hugging Face's Trainer and many others show it
        r"(?P<step>\d+)/(?P<total>\d+) \[(?P<elapsed>[\d:]+)<[\d:?]+, +[\d.?]+ ?"
        r"(?:s/(?:it|step|batch)\w*|(?:it|step|batch)\w*/s)",
        fields=(r"(?P<series>(?:[A-Za-z][^:|\]]*: +)?\d+%\|.*\| *\d+/\d+) \[",),
        marks={RESTART: r"\* Running training \*|'train_runtime'"},
        signature=r"\* Running training \*|\{'loss': .*'epoch': ",
        without_times="The step times are in its progress bar, which is missing. Save the "
        "job's standard error too, and do not set `disable_tqdm`.",
        unless=r"(?i)(?:load|fetch|resolv|extract|tokeni[sz]|filter|\bmap\b)[^|]*: +\d+%\|",
        note="The times come from a progress bar. If that bar does not show the main loop, "
        "give --pattern.",
        counts_on=True,
    ),
)

# A log is read by the first of these that matches enough of its lines.
APPLICATIONS = (*TRAINING, *SIMULATIONS, *LAST_RESORTS)
