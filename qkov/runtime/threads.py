"""Sharing many small jobs among the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_AT_ONCE = 8  # since each job holds its own tensors


def one_to_a_core(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """`work` for each job, in order. torch itself gains little by splitting small tensors."""
    import torch

    if torch.get_default_device().type != "cpu":
        return [work(job) for job in jobs]
    n_threads = torch.get_num_threads()
    n_workers = min(n_threads, MOST_AT_ONCE)
    threads_each = n_threads // n_workers
    pool = ThreadPoolExecutor(
        n_workers, initializer=torch.set_num_threads, initargs=(threads_each,)
    )
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)
