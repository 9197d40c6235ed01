"""The prepare stage: audit the images, then fix every split and comparison before any model is run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facejob.jobs.common.contract import replacing, scratch, write_json
from facejob.jobs.common.tables import write_csv
from facejob.jobs.iresnet_folds.arrays import write_columns
from facejob.jobs.iresnet_folds.audit import SIDE, Audit, audit_images
from facejob.jobs.iresnet_folds.metadata import read_roster
from facejob.jobs.iresnet_folds.pairs import draw_pairs
from facejob.jobs.iresnet_folds.params import PAIRED_ROLES, Cell, Params
from facejob.jobs.iresnet_folds.resampling import MIN_VALID_PERCENT, bootstrap_counts, empty_categories
from facejob.jobs.iresnet_folds.splits import Person, nested_subsets, split_folds
from facejob.jobs.iresnet_folds.study import FACES, MANIFESTS, Study, pairs_file, seal_study
from facejob.jobs.iresnet_folds.synthetic import write_textures

AUDIT_FILE = MANIFESTS / "audit.json"
_ROWS_PER_WRITE = 1024


def prepare(params: Params, inputs: Mapping[str, Path]) -> dict[str, Any]:
    root = write_textures(scratch() / "textures") if params.synthetic else inputs["data"]
    roster = read_roster(root, inputs.get("metadata"), inputs.get("corrections"))
    audit = audit_images(root, roster, params.max_images)
    write_json(AUDIT_FILE, audit.report)  # Already, as it may explain why the split fails.
    genders = Counter(person.gender for person in audit.faces)
    counts = {
        "people": len(audit.faces),
        "males": genders["male"],
        "females": genders["female"],
        "images": audit.report["images_kept"],
        **{key: len(audit.report[key]) for key in ("excluded_people", "excluded_images", "unmatched_folders")},
    }
    print(", ".join(f"{n:,} {key.replace('_', ' ')}" for key, n in counts.items()) + f"; see {AUDIT_FILE}.")

    splits = write_manifests(audit, params)
    _write_faces(audit)
    seal_study(params)
    warnings = _bootstrap_warnings(Study.load(Path(), params), params)
    write_json(AUDIT_FILE, {"warnings": warnings, **splits, **audit.report})
    for note in (*splits["fallbacks"], *warnings):
        print(f"Note: {note}.")
    return counts


def write_manifests(audit: Audit, params: Params) -> dict[str, Any]:
    """Returns what the audit reports of the splits."""
    people = list(audit.faces)
    owner = np.repeat(np.arange(len(people)), [len(faces) for faces in audit.faces.values()])
    folds, fallbacks = split_folds(people, params)
    subsets = {
        Cell(condition, fold, seed).name: members
        for fold, roles in enumerate(folds)
        for seed in params.seeds
        for condition, members in nested_subsets(people, roles["fit"], params, fold, seed).items()
    }
    person_rows = [
        {"person": number, **vars(person), "images": len(audit.faces[person])} for number, person in enumerate(people)
    ]
    for fold, roles in enumerate(folds):
        for role, members in roles.items():
            for member in members:
                person_rows[member][f"fold{fold}"] = role
        for number, role in enumerate(PAIRED_ROLES):
            random = np.random.default_rng([params.split_seed, fold, number])
            first, second = draw_pairs(owner, roles[role], params.genuine_cap, params.impostor_cap, random).T
            write_columns(MANIFESTS / pairs_file(fold, role), {"image_a": first, "image_b": second})
    write_csv(MANIFESTS / "people.csv", person_rows)
    faces = (face for faces in audit.faces.values() for face in faces)
    write_csv(
        MANIFESTS / "images.csv",
        [{"image": n, "person": owner[n], "id": f.path, "pixels_sha256": f.sha256} for n, f in enumerate(faces)],
    )
    write_csv(
        MANIFESTS / "conditions.csv",
        [{"cell": cell, "person": member} for cell, members in subsets.items() for member in members],
        ["cell", "person"],
    )
    groups = {f"fold{n}_{role}": members for n, roles in enumerate(folds) for role, members in roles.items()}
    groups = {"all": list(range(len(people))), **groups, **subsets}
    return {"fallbacks": fallbacks, "allocation": {k: _allocation(people, v) for k, v in groups.items()}}


def _allocation(people: Sequence[Person], members: Sequence[int]) -> dict[str, Counter[str]]:
    """People by collection and gender."""
    counts: dict[str, Counter[str]] = {}
    for member in members:
        counts.setdefault(people[member].collection, Counter())[people[member].gender] += 1
    return counts


def _write_faces(audit: Audit) -> None:
    rows = [face.row for faces in audit.faces.values() for face in faces]
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(rows), SIDE, SIDE, 3)}
    with replacing(FACES) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            file.write(audit.pixels[rows[start : start + _ROWS_PER_WRITE]].tobytes())


def _bootstrap_warnings(study: Study, params: Params) -> list[str]:
    """Validity doesn't depend on scores, so it can be known before any fit is paid for."""
    counts = bootstrap_counts(study.people, params.replicates, params.analysis_seed)
    invalid = np.zeros(params.replicates, bool)
    for fold in range(params.folds):
        for empty in empty_categories(study.pairs(fold, "operate"), study.pairs(fold, "test"), counts).values():
            invalid |= empty
    if (~invalid).sum() * 100 >= params.replicates * MIN_VALID_PERCENT:
        return []
    return [
        f"{invalid.mean():.0%} of the bootstrap replicates will lack a category, so intervals will be "
        "withheld. Raise operate_share, lower folds, or add people of the rarer gender"
    ]
