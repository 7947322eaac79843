"""Whether an audit may use a cache of real returns, and under which fingerprint."""

from hashlib import blake2b
from os import PathLike
from pathlib import Path

from wmaudit.core import observations, seeds
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError
from wmaudit.core.files_read import FilesRead
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.cache import ReturnCache
from wmaudit.simulators.fingerprint import Opaque, fingerprint
from wmaudit.simulators.outcomes import RETURN
from wmaudit.simulators.reference import Reference

Folder = str | PathLike[str]

_PLANS = 4


def identity_of(reference: Reference, space: PlanSpace, outcome: object) -> bytes:
    """What the reference is made of, and how it behaves on a few plans. It is the cache's key."""
    try:
        digest = blake2b(fingerprint(reference.definition), digest_size=20)
        digest.update(b"" if outcome == RETURN else fingerprint((outcome,)))
    except Opaque as what:
        raise InputError(
            f"The reference or the outcome holds {what}, whose state cannot be read, so a change to it could "
            "go unseen. Audit it without a cache."
        ) from None
    for seed, plan in enumerate(space.sample(seeds.generator(0, 0, "fingerprint"), _PLANS)):
        run = reference.run(Case(seed), plan, {0: seed})
        digest.update(observations.digest((*run.observations, run.rewards)))
    return digest.digest()


def cache_in(
    folder: Folder, identity: bytes, reference: Reference, replays: bool, read: FilesRead
) -> ReturnCache:
    if not replays:
        raise InputError(
            "The reference does not replay, so its returns cannot be cached. Audit without a cache."
        )
    if not reference.caches:
        raise InputError(
            "A random FunctionSimulator draws for a whole batch at once, so a plan has no return of its own "
            "to cache. Audit without a cache."
        )
    return ReturnCache(Path(folder).expanduser(), identity, read)
