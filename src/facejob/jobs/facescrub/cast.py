"""Who plays which part in the experiment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest

from facejob.jobs.definition import JobError
from facejob.jobs.facescrub.definition import Params
from facejob.jobs.facescrub.lists import person_key

COURSE_ACTORS = {
    "Lorraine Bracco": "female",
    "Peri Gilpin": "female",
    "Angie Harmon": "female",
    "Alec Baldwin": "male",
    "Bill Hader": "male",
    "Steve Carell": "male",
}
COURSE_OTHERS = {
    "America Ferrera": "female",
    "Fran Drescher": "female",
    "Kristin Chenoweth": "female",
    "Daniel Radcliffe": "male",
    "Gerard Butler": "male",
    "Michael Vartan": "male",
}
COURSE_PAIR = ("Alec Baldwin", "Steve Carell")
COURSE_GENDERS = {person_key(name): gender for name, gender in (COURSE_ACTORS | COURSE_OTHERS).items()}


@dataclass(frozen=True)
class Cast:
    actors: list[str]
    pair: list[str]
    others: list[str]


def choose_cast(counts: Mapping[str, int], genders: Mapping[str, str], params: Params) -> Cast:
    """`counts` is how many images the data has or lists of each person."""
    known = {person_key(name): name for name in counts}

    def present(names: Iterable[str]) -> list[str]:
        return [known[key] for key in map(person_key, names) if key in known]

    def required(names: Iterable[str]) -> list[str]:
        if missing := [name for name in names if person_key(name) not in known]:
            raise JobError(
                f"the data has no images of {', '.join(missing)}. Add them, or name people that it has "
                f"(such as {', '.join(list(counts)[:3])}) with -p actors=A,B,... and -p pair=A,B."
            )
        return present(names)

    def best_covered(names: Iterable[str]) -> list[str]:
        """Six, taking the genders in turn."""
        ranked = sorted(names, key=lambda name: (-counts[name], name))
        groups = ([n for n in ranked if genders.get(n) == gender] for gender in ("female", "male"))
        in_turn = [name for name in chain(*zip_longest(*groups)) if name]
        return (in_turn + [name for name in ranked if name not in genders])[:6]

    if len(counts) < 2:
        raise JobError(
            f"facescrub needs at least 2 people, and the data has images of {len(counts)}. Give a folder "
            "with facescrub_actors.txt and facescrub_actresses.txt, or with <person>/<image> folders."
        )
    others = required(params.others)
    if params.actors or present(COURSE_ACTORS):
        actors = required(params.actors or COURSE_ACTORS)
    else:
        needed = params.val_per_actor + params.test_per_actor + 2
        candidates = [name for name in counts if name not in others]
        enough = [name for name in candidates if counts[name] >= needed]
        actors = best_covered(enough if len(enough) >= 2 else candidates)
        pair = required(params.pair)
        actors = (pair + [name for name in actors if name not in pair])[:6]
    if len(actors) < 2 or set(actors) & set(others):
        raise JobError("others must leave at least 2 actors, and name none of them. Change -p others.")

    pair = required(params.pair) or [name for name in present(COURSE_PAIR) if name in actors]
    if params.pair and not set(pair) <= set(actors):
        raise JobError(f"pair must name two of the actors ({', '.join(actors)}). Change it or -p actors.")
    others = (
        others
        or [name for name in present(COURSE_OTHERS) if name not in actors]
        or best_covered(name for name in counts if name in genders and name not in actors)
    )
    return Cast(actors, pair if len(pair) == 2 else actors[:2], others)
