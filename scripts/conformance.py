"""Run PyTorch's OpInfo database on the device, and compare with the CPU.

The exit status is 1 if an operator crashes, if one fails that conformance_exceptions.toml does not
list, or if fewer than 97% of the whole database match.
"""

import argparse
import multiprocessing
import signal
import sys
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from conformance_check import Outcome, check
from torch.testing._internal.common_methods_invocations import op_db

import torch_opal as opal

EXCEPTIONS = Path(__file__).with_name("conformance_exceptions.toml")
MATCHES = ("native", "fallback", "random")
REQUIRED_SHARE = 0.97
SECONDS_PER_OPERATOR = 300


def serve(run: Callable[[str], Outcome], names: Sequence[str], results: Connection) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    opal.configure(fallback="allow")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for name in names:
        signal.alarm(SECONDS_PER_OPERATOR)
        results.send(run(name))


def isolated(run: Callable[[str], Outcome], names: Sequence[str]) -> Iterator[tuple[str, Outcome]]:
    """Run each name in a child process, which is replaced when it dies or hangs."""
    context = multiprocessing.get_context("fork")
    while names:
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=serve, args=(run, names, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while names:
                name, *names = names
                yield name, results.recv()
        except EOFError:
            child.join()
            code = child.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            yield name, Outcome("crashed", cause)
        child.join()


def listed_exceptions(dtype: str, backward: bool) -> dict[str, str]:
    """The reason for each operator that is known to differ."""
    return {
        name: entry["reason"]
        for entry in tomllib.loads(EXCEPTIONS.read_text())["exception"]
        if dtype in entry.get("dtypes", [dtype]) and (backward or not entry.get("backward"))
        for name in entry["operators"]
    }


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="OpInfo names; all of them by default")
    parser.add_argument("--dtype", default="float32", help="float32 by default")
    parser.add_argument("--backward", action="store_true", help="compare gradients too")
    parser.add_argument("--samples", type=int, metavar="N", help="at most N for each operator")
    parser.add_argument("--fallbacks", action="store_true", help="list what ran on the CPU")
    options = parser.parse_args(argv)
    if not isinstance(getattr(torch, options.dtype, None), torch.dtype):
        parser.error(f"there is no dtype {options.dtype}")
    if options.samples is not None and options.samples < 1:
        parser.error("--samples must be at least 1")
    if unknown := set(options.operators) - {n for op in op_db for n in (op.name, op.full_name)}:
        parser.error(f"the database has no {', '.join(sorted(unknown))}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    dtype = getattr(torch, options.dtype)
    chosen = {
        op.full_name: op
        for op in op_db
        if (not options.operators or {op.name, op.full_name} & set(options.operators))
        and dtype in op.supported_dtypes("cpu")
        and (not options.backward or dtype in op.supported_backward_dtypes("cpu"))
    }
    listed = listed_exceptions(options.dtype, options.backward)

    def run(name: str) -> Outcome:
        return check(chosen[name], dtype, options.backward, options.samples)

    counts: Counter[str] = Counter()
    for name, outcome in isolated(run, list(chosen)):
        status: str = outcome.status
        detail = outcome.detail
        if status == "failed" and name in listed:
            status, detail = "listed", listed[name]
        counts[status] += 1
        if status != "native" and (status not in MATCHES or options.fallbacks):
            print(f"{status:9}{name}: {detail}", flush=True)

    matched = sum(counts[status] for status in MATCHES)
    tested = counts.total() - counts["untested"]
    share = matched / max(tested, 1)
    print(
        f"{matched} of {tested} operators match the CPU in {options.dtype} ({share:.1%}), "
        f"{counts['native']} with no fallback, {counts['random']} given its random numbers; "
        f"{counts['listed']} listed exceptions, "
        f"{counts['failed']} unlisted failures, {counts['crashed']} crashes"
    )
    too_few = not tested or (not options.operators and share < REQUIRED_SHARE)
    return int(bool(counts["failed"] or counts["crashed"] or too_few))


if __name__ == "__main__":
    sys.exit(main())
