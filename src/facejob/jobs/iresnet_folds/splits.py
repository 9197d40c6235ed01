"""Who plays which role in each fold, and who is trained on in each condition."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.metadata import GENDERS
from facejob.jobs.iresnet_folds.params import BASELINE, EVERYONE, Design

OPERATE_SEED = 1000
SELECT_SEED = 2000


@dataclass(frozen=True)
class Person:
    id: str
    gender: str
    collection: str


Roles = dict[str, list[int]]
"""The people in each role of one fold, as positions in the list of people."""


def strata(people: Sequence[Person], members: Sequence[int], by_collection: bool = True) -> list[list[int]]:
    groups = defaultdict(list)
    for member in sorted(members):
        groups[people[member].gender, people[member].collection if by_collection else ""].append(member)
    return [groups[key] for key in sorted(groups)]


def split_folds(people: Sequence[Person], design: Design) -> tuple[list[Roles], list[str]]:
    """Return each fold's roles, and a note for each split that was stratified by gender alone."""
    fallbacks = []

    def shuffled(members: Sequence[int], parts: int, seed: int, split: str) -> list[int]:
        # Dealing evenly from this order keeps every stratum, and every gender, within one of its share.
        groups = strata(people, members)
        if any(len(group) < parts for group in groups):
            fallbacks.append(f"{split}: by gender alone, as a gender x collection has under {parts} people")
            groups = strata(people, members, by_collection=False)
        random = np.random.default_rng(seed)
        return [int(member) for group in groups for member in random.permutation(group)]

    def take(members: set[int], share: float, seed: int, split: str) -> set[int]:
        order = shuffled(list(members), 2, seed, split)
        return {m for i, m in enumerate(order) if int((i + 1) * share + 0.5) > int(i * share + 0.5)}

    order = shuffled(range(len(people)), design.folds, design.split_seed, "test folds")
    folds = []
    for fold in range(design.folds):
        test = set(order[fold :: design.folds])
        rest = set(order) - test
        operate = take(rest, design.operate_share, OPERATE_SEED + fold, f"fold {fold} operate")
        select = take(rest - operate, design.select_share, SELECT_SEED + fold, f"fold {fold} select")
        roles = {"fit": rest - operate - select, "select": select, "operate": operate, "test": test}
        folds.append({role: sorted(members) for role, members in roles.items()})
        _require_both_genders(people, folds[-1], fold)
    return folds, fallbacks


def _require_both_genders(people: Sequence[Person], roles: Roles, fold: int) -> None:
    for role, members in roles.items():
        counts = Counter(people[member].gender for member in members)
        for gender in GENDERS:
            if counts[gender] < 2:
                total = sum(person.gender == gender for person in people)
                raise JobError(
                    f"The {role} role of fold {fold} would have {counts[gender]} {gender} people, of {total} "
                    "in the study, and needs 2. Add people, or change folds, operate_share or select_share."
                )


def nested_subsets(
    people: Sequence[Person], fit: Sequence[int], design: Design, fold: int, seed: int
) -> dict[str, list[int]]:
    """The people of each adapted condition: prefixes of one order per gender, so the subsets nest."""
    random = np.random.default_rng([seed, fold])
    males, females = (
        _interleaved(strata(people, [member for member in fit if people[member].gender == gender]), random)
        for gender in GENDERS
    )
    percents = {name: int(name[1:]) for name in design.conditions if name not in (BASELINE, EVERYONE)}
    subsets = {EVERYONE: sorted(fit)} if EVERYONE in design.conditions else {}
    if not percents:
        return subsets
    step = 100 // math.gcd(100, *percents.values())
    largest_share = max(max(percent, 100 - percent) for percent in percents.values())
    most = min(len(males), len(females)) * 100 // largest_share // step * step
    size = design.people_per_condition or max(most, step, 2)
    for name, percent in percents.items():
        male_count, remainder = divmod(size * percent, 100)
        if remainder:
            raise JobError(
                f"{name} is infeasible: {percent}% of {size} people is not a whole number. "
                f"Make people_per_condition a multiple of {step}."
            )
        if male_count > len(males) or size - male_count > len(females):
            raise JobError(
                f"{name} is infeasible in fold {fold}: it needs {male_count} male and {size - male_count} "
                f"female people, and the fit role has {len(males)} and {len(females)}. "
                "Lower people_per_condition, choose other conditions or add people."
            )
        subsets[name] = sorted(males[:male_count] + females[: size - male_count])
    return subsets


def _interleaved(groups: Sequence[Sequence[int]], random: np.random.Generator) -> list[int]:
    """Shuffle each group and spread it evenly, so that any prefix holds the groups in proportion."""
    spread = [
        ((rank + 0.5) / len(group), tiebreak, int(member))
        for group, tiebreak in zip(groups, random.random(len(groups)), strict=True)
        for rank, member in enumerate(random.permutation(group))
    ]
    return [member for _, _, member in sorted(spread)]
