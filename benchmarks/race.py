"""Timing jaxreg and its peers on one job, at equal accuracy."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from models import MODELS
from processes import Worker, command_for

ACCURACY = 1e-8  # of the objective at every alpha, relative to the objective at zero
TOLERANCES = np.logspace(-3, -16, 27)
GIVE_UP = 4  # on a peer that is still inaccurate at this many times the fastest one's time
PATIENCE = 60  # seconds, for our own first call
TURNS = 5


@dataclass
class Entry:
    worker: Worker
    seconds: float
    objectives: np.ndarray | None  # None if it never reached the accuracy
    tol: float = 0
    first_call: float = np.nan
    megabytes: float = np.nan  # the peak beyond the data

    @property
    def is_accurate(self) -> bool:
        return self.objectives is not None


class Race(tempfile.TemporaryDirectory):
    """The data lies in a folder, from which each contender's process reads it."""

    def __init__(self, model: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray):
        super().__init__()
        self.model, self.X, self.y, self.alphas, self.folder = model, X, y, alphas, Path(self.name)
        at_zero = MODELS[model].objectives(X, y, alphas[:1], np.zeros((1, X.shape[1])))
        self.slack = ACCURACY * abs(at_zero)
        is_dense = isinstance(X, np.ndarray)
        parts = {"X": X} if is_dense else {"X": X.data, "rows": X.indices, "starts": X.indptr}
        for name, array in (parts | {"y": y, "alphas": alphas}).items():
            np.asarray(array, float).tofile(self.folder / name)

    def __enter__(self) -> "Race":
        return self

    def run(self, interfaces: list[str], peers: list[str]) -> tuple[list[Entry], list[Entry]]:
        """Ours and theirs. The first interface sets the objectives that peers must match."""
        ours, others, fastest = [self.warm_up(name) for name in interfaces], [], 15.0
        for name in peers:
            others.append(self.qualify(name, ours[0].objectives, GIVE_UP * fastest))
            fastest = min(fastest, others[-1].seconds) if others[-1].is_accurate else fastest
        accurate = [entry for entry in ours + others if entry.is_accurate]
        best = np.min([entry.objectives for entry in accurate], axis=0)
        assert all((e.objectives <= best + self.slack).all() for e in ours if e.is_accurate)

        # Taking turns spreads the machine's slow spells over all who are in the running.
        close = [e for e in accurate if e.first_call > 0 or e.seconds < GIVE_UP * fastest]
        turns = [
            [entry.worker.seconds(entry.tol, 0.25) for entry in close]
            for _ in range(TURNS if max(entry.seconds for entry in close) < 2 else 1)
        ]
        for entry, times in zip(close, zip(*turns, strict=True), strict=True):
            entry.seconds = statistics.median(times)
        for entry in accurate:
            entry.megabytes = entry.worker.extra_megabytes()
            entry.worker.stop()
        return ours, others

    def warm_up(self, interface: str) -> Entry:
        worker = self.start(f"jaxreg.{interface}")
        first_call = worker.seconds(0, limit=PATIENCE)
        if first_call is None or np.isnan(self.last_objectives()).any():
            worker.stop()
            return Entry(worker, first_call or PATIENCE, None)
        return Entry(worker, worker.seconds(0), self.last_objectives(), first_call=first_call)

    def qualify(self, name: str, best: np.ndarray, patience: float) -> Entry:
        """The peer at its loosest tolerance that is accurate enough."""
        worker = self.start(name)
        worker.seconds(TOLERANCES[0] * 100)  # some compile on their first call
        for tol in TOLERANCES:
            seconds = worker.seconds(tol, limit=2 * patience + 1)
            if seconds is not None and (self.last_objectives() <= best + self.slack).all():
                return Entry(worker, seconds, self.last_objectives(), tol)
            if seconds is None or seconds > patience:
                break
        worker.stop()
        return Entry(worker, seconds or 2 * patience + 1, None)

    def start(self, name: str) -> Worker:
        return Worker(command_for(name), name, self.folder, len(self.y), self.model)

    def last_objectives(self) -> np.ndarray:
        coef = np.fromfile(self.folder / "coef").reshape(-1, self.X.shape[1])
        if len(coef) != len(self.alphas):
            return np.full(len(self.alphas), np.inf)
        return MODELS[self.model].objectives(self.X, self.y, self.alphas, coef)


def installed(peers: list[str]) -> list[str]:
    for name in peers:
        if not command_for(name):
            print(f"Skipping {name}: installing it needs micromamba.")
    return list(filter(command_for, peers))


def milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"
