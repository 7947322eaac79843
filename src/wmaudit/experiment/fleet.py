"""Copies of the reference, so that episodes can advance together and share the model's batches."""

from contextlib import ExitStack, closing, suppress
from functools import cached_property

from wmaudit.agents.base import FixedPlan, RealEpisodes
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError
from wmaudit.simulators.reference import Reference


class Fleet:
    def __init__(self, reference: Reference, plan: Array, stack: ExitStack) -> None:
        """`plan` is a random one, to try the copies on. `stack` closes them."""
        self._reference, self._plan, self._stack = reference, plan, stack
        self._twins: list[Reference] = []

    def of(self, size: int) -> list[Reference]:
        """More than one only if it `works`."""
        if size == 1:
            return [self._reference]
        while len(self._twins) < size:
            if (twin := self._reference.twin()) is None:
                raise InputError("The reference cannot be made twice.")
            self._twins.append(self._stack.enter_context(closing(twin)))
        return self._twins[:size]

    @cached_property
    def works(self) -> bool:
        """Whether episodes side by side are those that run alone. Copies may share a state, or a port."""

        def digests(seeds: list[int]) -> list[bytes]:
            episodes = RealEpisodes(self.of(len(seeds)), list(map(Case, seeds)), seeds, len(self._plan))
            return [run.digest() for run in episodes.under(FixedPlan(self._plan))]

        if self._reference.slot:  # they are made for that, though a batch may round otherwise
            return True
        with suppress(InputError):
            return [*digests([0]), *digests([1])] == digests([0, 1])
        return False
