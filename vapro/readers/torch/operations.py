"""The names that vapro gives torch's operations, from those in other tools' files."""

from __future__ import annotations

import re

# The first that is found in a name's letters decides.
NAMES = "all_reduce all_gather reduce_scatter all_to_all broadcast barrier scatter gather reduce"


def torch_name(text: str) -> str:
    """For example all_gather, for "nccl:_all_gather_base" or "AllGather"."""
    name = (text.rpartition(":")[2].split() or ["collective"])[0]
    letters = re.sub("[^a-z]", "", name.lower())
    known = (*NAMES.split(), "sendrecv", "send", "recv")
    return next((each for each in known if each.replace("_", "") in letters), name)
