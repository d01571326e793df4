"""`opal run`."""

import copy
from pathlib import Path
from typing import Annotated, Any

import typer

from torch_opal import _workloads
from torch_opal._cli.options import HardwareName, Settings, WorkloadName, resolve_hardware
from torch_opal._cli.progress import Progress
from torch_opal._cli.status import CHECK_FAILED
from torch_opal._configure import configure
from torch_opal._errors import blaming
from torch_opal._layouts.plan import Plan
from torch_opal._layouts.plan_apply import apply_layouts
from torch_opal._profile import profile
from torch_opal._report import require_savable
from torch_opal._workloads.comparison import compare


def run(
    name: WorkloadName,
    hw: HardwareName = "default",
    settings: Settings = None,
    layouts: Annotated[
        Path | None, typer.Option("--layouts", metavar="PLAN", help="Apply a TOML layout plan.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare the outputs with the CPU's.")
    ] = False,
    reports: Annotated[
        list[Path] | None,
        typer.Option("--report", metavar="FILE", help="Save the report as .json. Repeatable."),
    ] = None,
) -> None:
    """Profile a model's forward pass, without the upload of its weights and inputs."""
    hardware = resolve_hardware(hw, settings)
    plan = Plan.load(layouts) if layouts else None
    for path in reports or []:
        require_savable(path)

    with Progress("loading"):
        workload = _workloads.load(name)
    print(f"{name}, with {workload.weights}\n", flush=True)
    if check:
        with Progress("running on the CPU"):
            expected = _cpu_outputs(name, workload)

    # The report lists the fallbacks, so a warning would only repeat it.
    with configure(hardware, fallback="allow"):
        with Progress("uploading"):
            workload = workload.to("opal")
            if plan is not None:
                with blaming(layouts):
                    apply_layouts(workload.model, plan)
        with profile() as recording, Progress("simulating", counting_cycles=True):
            outputs = workload.forward()

    for path in reports or []:
        recording.report.save(path)
    print(recording.report)
    if check:
        verdict = compare(outputs, expected)
        print(f"check {'passed' if verdict.passed else 'FAILED'}: {verdict.reason}")
        if not verdict.passed:
            raise typer.Exit(CHECK_FAILED)


def _cpu_outputs(name: str, workload: _workloads.Workload) -> Any:
    """Runs a twin, because a forward pass may change its model and its inputs."""
    try:
        twin = copy.deepcopy(workload)
    except (RuntimeError, TypeError):  # It holds a lock, say, or a tensor with a graph.
        twin = _workloads.load(name)
    return twin.forward()
