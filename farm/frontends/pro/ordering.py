"""Puts each core's steps in an order in which every wait follows what it waits for.

On a board a wait holds up its own pipe alone, so the set may stand later in the text. The engines
run a core in program order, so that pipe's work is moved behind the set. A wait that nothing ends
stays before the work that it holds up, for the hazard checker to name.
"""

from collections import Counter
from typing import Any

from farm.device_sim import Builder, View
from farm.frontends.pro.trace import EVERY_PIPE, FIRST_MUTEX_LOCK, Step
from farm.frontends.tracing.faults import fault, place

CoreId = tuple[str, int]  # kind and number
_ORDERING = {
    *(Builder.set_flag, Builder.wait_flag, Builder.signal, Builder.wait_signal),
    *(Builder.lock, Builder.unlock),
}


def _locks(step: Step) -> set[Any]:
    """The locks that a step takes. Steps must get a lock in the order of the program."""
    _, _, method, arguments = step
    if method is Builder.lock:
        return {arguments[1]}
    return {view.lock for view in arguments if isinstance(view, View) and view.lock}


class _Queue:
    def __init__(self, core: CoreId, steps: list[Step], signals: Counter[Any]) -> None:
        self._core, self._steps, self._signals = core, steps, signals
        self._next = 0
        self._issued: list[Step] = []
        self._flags: Counter[Any] = Counter()
        self._holders: dict[int, Step] = {}  # the step that took each lock
        self._held_up: list[Step] = []
        self._waits: list[Step] = []  # the waits in `_held_up`, which hold up the other steps there
        self._stopped: set[Any] = set()  # the pipes and locks of `_held_up`

    def result(self) -> list[Step]:
        rest = self._held_up + self._steps[self._next :]
        # The engines' locks only order work; they do not exclude, so this wait is named here.
        for lock in _locks(rest[0]) & self._holders.keys() if rest else ():
            raise fault(
                f"a wait that never ends: mutex {lock - FIRST_MUTEX_LOCK}, locked at "
                f"{place(self._holders[lock][1])}, is not unlocked",
                rest[0][1],
            )
        return self._issued + rest

    def advance(self, past_signal: bool) -> bool:
        """Go on as far as the text's order allows or, with `past_signal`, one wait further."""
        steps, before = self._steps, (self._next, len(self._issued))
        self._release()
        while self._next < len(steps):
            pipe, _, method, _ = step = steps[self._next]
            if not self._held_up and not self._holders and method not in _ORDERING:
                self._issued.append(step)
            elif pipe in ("scalar", EVERY_PIPE) and not self._is_free(step):
                break  # nothing more is issued meanwhile
            else:
                if method is Builder.wait_signal and not self._is_ready(step):
                    if not past_signal:
                        break
                    past_signal = False
                self._offer(step)
                if self._waits:
                    self._release()
            self._next += 1
        return before != (self._next, len(self._issued))

    def _is_behind(self, step: Step) -> bool:
        if not self._held_up:
            return False
        return step[0] == EVERY_PIPE or not self._stopped.isdisjoint({step[0], *_locks(step)})

    def _is_free(self, step: Step) -> bool:
        return not self._is_behind(step) and self._is_ready(step)

    def _is_ready(self, step: Step) -> bool:
        pipe, _, method, arguments = step
        if method is Builder.wait_flag:
            return self._flags[arguments] > 0
        if method is Builder.wait_signal:
            return self._signals[arguments[1], *self._core] > 0
        holders = self._holders
        return not holders or all(holders.get(lock, step)[0] == pipe for lock in _locks(step))

    def _offer(self, step: Step) -> None:
        pipe, _, method, arguments = step
        is_behind = self._is_behind(step)
        if is_behind or not self._is_ready(step):
            self._held_up.append(step)
            self._stopped |= {pipe, *_locks(step)}
            if not is_behind:
                self._waits.append(step)
            return
        self._issued.append(step)
        if method is Builder.set_flag:
            self._flags[arguments] += 1
        elif method is Builder.wait_flag:
            self._flags[arguments] -= 1
        elif method is Builder.signal:
            self._signals[arguments[1:]] += 1
        elif method is Builder.wait_signal:
            self._signals[arguments[1], *self._core] -= 1
        elif method is Builder.lock:
            self._holders[arguments[1]] = step
        elif method is Builder.unlock:
            self._holders.pop(arguments[1], None)

    def _release(self) -> None:
        while any(map(self._is_ready, self._waits)):
            held_up, self._held_up, self._waits, self._stopped = self._held_up, [], [], set()
            for step in held_up:
                self._offer(step)


def ordered(cores: dict[CoreId, list[Step]]) -> dict[CoreId, list[Step]]:
    signals: Counter[Any] = Counter()
    queues = {core: _Queue(core, steps, signals) for core, steps in cores.items()}
    while sum(queue.advance(False) for queue in queues.values()) or sum(
        queue.advance(True) for queue in queues.values()
    ):
        pass
    return {core: queue.result() for core, queue in queues.items()}
