"""Whether a provider can give what --memory, --cpus and --nodes ask for."""

from collections.abc import Callable

from facejob.base.errors import FacejobError
from facejob.providers.registry import PROVIDERS, traits_of
from facejob.providers.traits import Traits
from facejob.records.spec import Spec

MOST_NODES = 512


def check_resources(spec: Spec) -> None:
    if not 1 <= spec.nodes <= MOST_NODES:
        raise FacejobError(f"--nodes is {spec.nodes}. Give a number from 1 to {MOST_NODES}.")
    if spec.cpus is not None and spec.cpus < 1:
        raise FacejobError(f"--cpus is {spec.cpus}. Give at least 1.")
    asked: list[tuple[object, str, Callable[[Traits], bool]]] = [
        (spec.memory_gb, "--memory limits a container or an allocation", lambda traits: traits.limits_memory),
        (spec.cpus, "--cpus limits a container or an allocation", lambda traits: traits.limits_cpus),
        (spec.nodes > 1, f"{spec.provider} can't run one job on several nodes", lambda traits: traits.spans_nodes),
    ]
    for is_asked, problem, is_able in asked:
        if is_asked and not is_able(traits_of(spec.provider)):
            *others, last = (name for name, kind in PROVIDERS.all().items() if is_able(kind.traits))
            raise FacejobError(f"{problem}: it needs --on {', '.join(others)}{' or ' * bool(others)}{last}.")
