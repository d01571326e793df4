"""speed.py's comparison with SCALE-Sim: CPU time and peak memory on one topology."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# SCALE-Sim fails on NumPy 2.5, so it cannot share Opal's environment.
REQUIREMENTS = ["scalesim==3.0.0", "numpy==1.26.4"]
OPAL_SIDES = {"Opal, timing only": "opal", "Opal, values and timing": "opal-values"}


@dataclass(frozen=True)
class Cost:
    cycles: list[int]
    seconds: float
    peak_mib: float
    added_mib: float  # Beyond the imports.


def resnet18() -> Iterator[tuple[int, int, int, int, int]]:
    """Each layer's input side, filter side, channels, filters and stride."""
    yield 224, 7, 3, 64, 2
    yield from [(56, 3, 64, 64, 1)] * 4
    for side, channels in (56, 64), (28, 128), (14, 256):
        wider = 2 * channels
        plain = side // 2, 3, wider, wider, 1
        yield from [(side, 3, channels, wider, 2), plain, (side, 1, channels, wider, 2)]
        yield from [plain] * 2
    yield 1, 1, 512, 1000, 1


def write_resnet18(path: Path) -> Path:
    lines = [
        "Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Filters, Stride,"
    ]
    for index, (side, taps, channels, filters, stride) in enumerate(resnet18()):
        lines.append(f"layer{index},{side},{side},{taps},{taps},{channels},{filters},{stride},")
    path.write_text("\n".join(lines) + "\n")
    return path


def install_scalesim(folder: Path) -> Path:
    """Returns the environment's interpreter."""
    python = folder.absolute() / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True)
    return python


def measure(python: Path | str, side: str, topology: Path) -> Cost:
    done = subprocess.run(
        [python, Path(__file__).with_name("topology_run.py"), side, topology],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return Cost(**json.loads(done.stdout.splitlines()[-1]))


def print_table(topology: Path | None, environment: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        topology = topology or write_resnet18(Path(folder, "resnet18.csv"))
        costs = {name: measure(sys.executable, side, topology) for name, side in OPAL_SIDES.items()}
        if environment:
            costs["SCALE-Sim"] = measure(install_scalesim(environment), "scalesim", topology)

    print(f"\n| {topology.name} | Array cycles | CPU, s | Faster | Peak, MiB | Beyond imports |")
    print("|---|--:|--:|--:|--:|--:|")
    theirs = costs.get("SCALE-Sim")
    for name, cost in costs.items():
        faster = f"{theirs.seconds / cost.seconds:,.0f}" if theirs else ""
        print(
            f"| {name} | {sum(cost.cycles):,} | {cost.seconds:.3f} | {faster} "
            f"| {cost.peak_mib:,.0f} | {cost.added_mib:,.0f} |"
        )
    if not theirs:
        print("\nAdd --scalesim FOLDER to run SCALE-Sim too. ResNet-18 takes it minutes and 5 GiB.")
