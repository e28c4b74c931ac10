"""The cost and score of training from the ModelConfig files in examples/, or from another file and flags.

python benchmarks/muzero_configs.py [NAME...]
python benchmarks/muzero_configs.py FILE.json [FLAG...]
"""

import sys
import tempfile
from pathlib import Path

from results_file import record
from tasks import report_seeds
from whyrl_runs import measure_training, play_match

import whyrl

EXAMPLES = Path(__file__).parent.parent / "examples/Configurations/ModelConfigs"


def measure(name: str, file: Path, flags: list[str]) -> None:
    """Train from a ModelConfig file, and record the cost and the score under `name`."""
    game = "hex" if "Board" in file.name else "gym_MountainCar-v0" if "MC" in file.name else "gym_CartPole-v1"
    runs = []
    for seed in report_seeds(3 if file.stem == "MuzeroCartpole" else 1):
        with tempfile.TemporaryDirectory() as folder:
            run, arguments = Path(folder), ["-c", str(file), "--game", game, "--seed", str(seed), *flags]
            figures = {"seed": seed} | measure_training([*arguments, "--set", "threads=1"], run)
            if game == "hex":
                runs.append(figures | {"mcts:100": play_match(game, run, "mcts:100", simulations=24)})
            else:
                runs.append(figures | {"score": whyrl.evaluate(run, seed=seed).mean_return})
    record("muzero_configs", name, runs)


if __name__ == "__main__":
    given = sys.argv[1:]
    if given and given[0].endswith(".json"):
        measure(" ".join([f"other/{Path(given[0]).stem}", *given[1:]]), Path(given[0]), given[1:])
    else:
        for stem in given or sorted(file.stem for file in EXAMPLES.glob("*.json")):
            measure(stem, EXAMPLES / f"{stem}.json", [])
