"""python -m tools.fuzz [--cases N] [--seed N] [--simulate] [--save FOLDER] [MODEL...]

Without a MODEL it damages a sample of each operator, and a small network. It needs Linux.
"""

import argparse
import collections
import contextlib
import faulthandler
import os
import random
import sys
import tempfile
from pathlib import Path

from tools.fuzz import trial
from tools.fuzz.corpus import own_models
from tools.fuzz.mutations import mutated
from tools.simulator import OCLGRIND


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a file, or an operator's name")
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--simulate", action="store_true", help="also run them, under Oclgrind")
    parser.add_argument("--save", type=Path, help="a folder for the models that show a fault")
    return parser.parse_args()


def simulated_verdict(model: bytes, chance: random.Random) -> tuple[str, str]:
    """Run a model under Oclgrind, and return a verdict from what Oclgrind writes to stderr."""
    with tempfile.TemporaryFile() as log, contextlib.ExitStack() as stack:
        original = os.dup(2)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, 2)
        os.dup2(log.fileno(), 2)
        outcome, message = trial.verdict(trial.simulate, model, chance)
        log.seek(0)
        report = log.read(1000).decode(errors="replace").strip()
    if "Kernel:" in report:
        kernel = report.partition("Kernel:")[2].split()[0]
        return f"{' '.join(report.split()[:2])} in {kernel}", report
    return ("a failed build" if "failed to build" in message else outcome), message


def main() -> int:
    arguments = parse_arguments()
    if arguments.simulate and os.environ.get("CL_DELEGATE_DEVICE") != "oclgrind":
        command = [*OCLGRIND, sys.executable, "-m", "tools.fuzz", *sys.argv[1:]]
        os.execvpe(command[0], command, os.environ | {"CL_DELEGATE_DEVICE": "oclgrind"})
    faulthandler.enable(os.dup(2))
    own = own_models()
    corpus = [(n, own.get(n) or Path(n).read_bytes()) for n in arguments.models or sorted(own)]
    if arguments.save:
        arguments.save.mkdir(parents=True, exist_ok=True)
    # Oclgrind keeps a record of each byte.
    trial.limit_this_process(*[1 << 20] * arguments.simulate)
    counts = collections.Counter[str]()
    for number in range(arguments.first, arguments.first + arguments.cases):
        chance = random.Random(f"{arguments.seed}:{number}")
        name, original = corpus[number % len(corpus)]
        model = mutated(original, chance)
        saved = arguments.save and arguments.save / f"{arguments.seed}-{number}.tflite"
        if saved:  # Save first, so that the file survives a crash.
            saved.write_bytes(model)
        outcome, message = trial.verdict(trial.load_unbuilt, model, chance)
        if outcome == "loaded" and arguments.simulate:
            outcome, message = simulated_verdict(model, chance)
        counts[outcome] += 1
        if outcome not in ("loaded", "refused") and counts[outcome] == 1:
            print(f"Case {number}, from {name}: {outcome}: {message}", flush=True)
        elif saved:
            saved.unlink()
    for outcome, count in counts.most_common():
        print(count, outcome)
    return int(bool(counts.keys() - {"loaded", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
