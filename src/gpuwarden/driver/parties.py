"""What two processes are to each other."""

from collections.abc import Iterable
from typing import get_args

from gpuwarden.model.events.driver import Party, Relation
from gpuwarden.model.identity import Actor

# A pod, a container outside any pod, or a user of the host.
Tenant = tuple[str, str | int | None]

_DISTANCE = {relation: index for index, relation in enumerate(get_args(Relation))}


def tenant_of(actor: Actor) -> Tenant:
    container = actor.container
    if container is None:
        return ("host", actor.process.uid)
    return ("pod", container.pod_uid) if container.pod_uid else ("container", container.id)


def relation_between(caller: Actor, other: Actor) -> Relation:
    ours, theirs = caller.container, other.container
    is_same_pid = caller.process.pid == other.process.pid
    if not (_is_identified(caller) and _is_identified(other)):
        return "same_process" if is_same_pid else "unknown"
    if ours is None and theirs is None:
        return "same_process" if is_same_pid else "both_on_host"
    if ours is None or theirs is None:
        return "foreign"
    if ours.id == theirs.id:
        return "same_process" if is_same_pid else "same_container"
    return "same_pod" if ours.pod_uid and ours.pod_uid == theirs.pod_uid else "foreign"


def party_for(caller: Actor, other: Actor | None, is_in_doubt: bool = False) -> Party:
    """`is_in_doubt` says that records were lost since `other` was last seen to be the owner."""
    if other is None:
        return Party()
    relation = relation_between(caller, other)
    if is_in_doubt and relation != "same_process":
        relation = "foreign_before_loss" if relation == "foreign" else "unknown"
    return Party(relation=relation, process=other.process, container=other.container)


def farthest(parties: Iterable[Party]) -> Party | None:
    return max(parties, key=lambda party: _DISTANCE[party.relation], default=None)


def _is_identified(actor: Actor) -> bool:
    """A process whose description was lost has no container, but need not be the host's."""
    return actor.container is not None or actor.process.role is not None
