"""The ModelConfig files in examples/, or a file of your own with flags of its own.

python benchmarks/muzero_configs.py [NAME...]
python benchmarks/muzero_configs.py FILE.json [FLAG...]
"""

import sys
import tempfile
from pathlib import Path

from match import match
from peak_memory import train_and_weigh
from results_file import record
from tasks import FIRST_SEED

import whyrl

EXAMPLES = Path(__file__).parent.parent / "examples/Configurations/ModelConfigs"


def measure(name: str, file: Path, flags: list[str]) -> None:
    """Train from a ModelConfig file, and record the cost and the score under `name`."""
    game = "hex" if "Board" in file.name else "gym_MountainCar-v0" if "MC" in file.name else "gym_CartPole-v1"
    runs = []
    for seed in range(FIRST_SEED, FIRST_SEED + (3 if file.stem == "MuzeroCartpole" else 1)):
        with tempfile.TemporaryDirectory() as folder:
            run, arguments = Path(folder), ["-c", str(file), "--game", game, "--seed", str(seed), *flags]
            figures = {"seed": seed} | train_and_weigh([*arguments, "--set", "threads=1"], run)
            if game == "hex":
                runs.append(figures | {"mcts:100": match(game, run, "mcts:100", simulations=24)})
            else:
                runs.append(figures | {"score": whyrl.evaluate(run, seed=seed).mean_return})
    record("muzero_configs", name, runs, peers=())


if __name__ == "__main__":
    given = sys.argv[1:]
    if given and given[0].endswith(".json"):
        measure(" ".join([f"other/{Path(given[0]).stem}", *given[1:]]), Path(given[0]), given[1:])
    else:
        for stem in given or sorted(file.stem for file in EXAMPLES.glob("*.json")):
            measure(stem, EXAMPLES / f"{stem}.json", [])
