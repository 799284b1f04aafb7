"""Tells communication from computation by the rows' names, in a table that has no `kind`.

Time in a collective is mostly waiting. Judged as computation, it would blame the ranks that waited.
"""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

# Words such as "gather" and "reduce" are left out, since computation has them too.
COMMUNICATION = re.compile(
    r"""\b(
        (mpi|nccl)?\ ?i?
        (all\ ?reduce | all\ ?gatherv? | all\ ?to\ ?all[vw]? | reduce\ ?scatter
            | barrier | bcast | broadcast | send | recv | sendrecv)
        | mpi\ i?(wait\w* | reduce | gatherv? | scatterv?)
    )\b | ^comm(unication)?$""",
    re.VERBOSE,
)


def _is_communication(name: str) -> bool:
    words = re.sub(r"[\W_]+", " ", name.lower()).strip()
    return bool(COMMUNICATION.search(words))


def kinds_from_names(names: pd.Categorical) -> pd.Categorical | None:
    """None if no name is that of a communication call."""
    talks = np.array([_is_communication(name) for name in names.categories], np.int8)
    if not talks.any():
        return None
    kinds = pd.Index(["compute", "communication"], dtype=object)
    return pd.Categorical.from_codes(talks[names.codes], kinds)
