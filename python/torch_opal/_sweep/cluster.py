"""Runs points on a Dask cluster.

A Dask worker hands each point to a process of its own, as a local sweep does. So it may have many
threads, and a point that crashes takes neither the worker nor its other tasks with it.
"""

import functools
import uuid
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError

from torch_opal._errors import import_extra
from torch_opal._sweep.point import Outcome, Point
from torch_opal._sweep.pool import Pool

_CONNECT_SECONDS = 10


def run_on_cluster(
    points: Sequence[Point], address: str
) -> Generator[tuple[Point, Outcome], None, None]:
    """Yields each point as it ends. Dask gives a lost worker's points to the others."""
    distributed = import_extra("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"opal: no Dask scheduler answers at {address}: {error}") from None
    with client:
        sweep = uuid.uuid4().hex
        futures = {
            client.submit(_evaluate, sweep, point, key=f"opal-{sweep}{point.key}"): point
            for point in points
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except CancelledError:
                raise ConnectionError(
                    f"opal: lost the Dask scheduler at {address}. Run the sweep again to resume"
                ) from None
            except Exception as error:
                outcome = Outcome(error=f"opal: {type(error).__name__}: {error}")
            future.release()
            yield futures.pop(future), outcome


def _evaluate(sweep: str, point: Point) -> Outcome:
    return _pool_of(sweep).evaluate(point)


@functools.lru_cache(maxsize=8)
def _pool_of(sweep: str) -> Pool:
    """Each sweep has new processes, which import the workload's modules afresh."""
    return Pool()
