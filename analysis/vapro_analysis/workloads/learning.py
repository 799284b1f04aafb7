"""Learns the workloads and their baselines from a few windows, for use in all of them."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from ..model.columns import Array, look_up
from ..model.job import CATEGORIES, Site
from ..settings import Settings
from ..waiting.observation import Observation
from ..waiting.offsets import Estimates, joined
from .baselines import Baselines, combine, find_baselines, repeated
from .normal import Normals, Pairs, measure_normals
from .reference import Reference, lower_baselines, match_sites
from .roles import Roles, find_roles
from .splitting import Rules, Workloads, find_workloads


@dataclass
class Knowledge:
    """All that a worker needs to judge any window of the job."""

    origin: float  # the job's first event, on the first rank's clock
    clocks: Estimates
    rules: Rules
    baselines: Baselines | None
    # By category and rank: slower from start to end than its peers, or than in the other run.
    is_slower: Array
    matched: float = 1.0  # the share of the time for which the other run has a baseline

    @classmethod
    def without_baselines(cls, origin: float, clocks: Estimates, rules: Rules) -> Knowledge:
        nobody = np.zeros((len(CATEGORIES), len(rules.roles.number)), bool)
        return cls(origin, clocks, rules, None, nobody)


def first_rules(sites: list[Site], roles: Roles, reference: Reference | None) -> Rules:
    if reference is None:
        return Rules(roles, np.arange(len(sites)))
    site_ids = match_sites(reference.sites, sites)
    return replace(deepcopy(reference.rules), roles=roles, site_ids=site_ids)


def with_baselines(
    knowledge: Knowledge, normals: Normals, settings: Settings, reference: Reference | None
) -> Knowledge:
    roles = knowledge.rules.roles
    baselines, is_slower = find_baselines(normals, roles, settings)
    if reference is None or not len(baselines):
        return replace(knowledge, baselines=baselines or None, is_slower=is_slower)
    ranks = len(roles.number)
    baselines, is_lowered, matched = lower_baselines(baselines, reference, ranks, settings)
    is_slower |= is_lowered
    return replace(knowledge, baselines=baselines, is_slower=is_slower, matched=matched)


def learn(
    observations: Iterable[Observation], settings: Settings, reference: Reference | None = None
) -> Knowledge:
    """The first observation is of the job's first window."""
    rules, origin, measured = None, 0.0, []
    clocks: Estimates = {}
    for observation in observations:
        clocks = joined(clocks, observation.clocks)
        if rules is None:
            roles = find_roles(observation.timeline, observation.waiting)
            rules = first_rules(observation.timeline.job.sites, roles, reference)
            origin = observation.origin
        workloads = find_workloads(observation, rules)
        pairs = Pairs.of(observation, workloads)
        if normals := measure_normals(observation, workloads, pairs, np.ones(len(pairs.key), bool)):
            measured.append(normals)
        del observation, workloads, pairs  # one window in memory at a time
    assert rules
    knowledge = Knowledge.without_baselines(origin, clocks, rules)
    return (
        with_baselines(knowledge, combine(measured), settings, reference) if measured else knowledge
    )


def baselines_of_pairs(
    observation: Observation, workloads: Workloads, pairs: Pairs, knowledge: Knowledge
) -> tuple[Baselines | None, Array, Array]:
    """Baselines, each pair's row in them or -1, and whether the pair is new in this window.

    Code that the learned windows lacked is judged against its own repeats in this window.
    """
    known = knowledge.baselines
    row = look_up(known.identity, pairs.identity) if known else np.full(len(pairs.key), -1)
    is_new = row < 0
    if is_new.any():
        is_new &= repeated(np.bincount(pairs.index) * is_new, pairs.key)
    if is_new.any() and (normals := measure_normals(observation, workloads, pairs, is_new)):
        local = find_baselines(normals, knowledge.rules.roles, None)[0]
        known = (Baselines.join([known, local]).in_order() if known else local) or None
        row = look_up(known.identity, pairs.identity) if known else row
    return known, row, is_new
