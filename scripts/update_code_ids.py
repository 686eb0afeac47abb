"""Run the golden cases, and update the source hashes in src/hsibench/runs/code_ids.json.

Components whose cases still match keep their code ids, and so their stored runs. A change of
results is accepted by name, as in `make code-ids ACCEPT="lmamba trainer"`: each of those gets a
new code id, and the differing cases are recorded again.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from hsibench.config.method import load_method
from hsibench.errors import UserError, exit_on_user_error, suggest_choices
from hsibench.files import write_text
from hsibench.runs.identity import LOCK_PATH, SHARED_COMPONENTS, hash_component, read_lock

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import golden_cases

METHODS = {name: load_method(name) for name, _ in golden_cases.list_cases()}
COMPONENTS = {name: name for name in SHARED_COMPONENTS} | {
    name: method.config.source for name, method in METHODS.items()
}


def run_golden_cases(accepted: set[str]) -> dict[str, dict[str, Any]]:
    """The cases to store for each method. Raises if one differs and is not `accepted`."""
    cases, failures = {name: golden_cases.read_expected(name) for name in METHODS}, []
    for (method, name), overrides in golden_cases.list_cases().items():
        expected = cases[method].get(name)
        config = expected["config"] if expected else golden_cases.resolve_case(method, overrides)
        actual = golden_cases.run_case(config)
        differences = golden_cases.find_differences(actual, expected) if expected else []
        shared = "experiment" if METHODS[method].config.input == "control" else "trainer"
        if differences and not {method, shared} & accepted:
            failures.append(f"{method}, case {name}: {'; '.join(differences)}")
        elif differences or not expected:
            cases[method][name] = actual
    if "trainer" not in accepted:
        failures += [f"trainer: enables {flag}" for flag in golden_cases.find_changed_cuda_flags()]
    if failures:
        raise UserError(
            "\n".join(["These results changed, so the lock is left as it is:", *failures])
            + "\nUndo the change, or accept it: make code-ids ACCEPT=NAME, where NAME is a method, "
            "trainer (all networks) or experiment (all methods). Their runs are then trained again."
        )
    return cases


def main() -> None:
    """Update the lock and record new golden cases."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accept", nargs="*", metavar="NAME", help="whose results may change")
    accepted = set(parser.parse_args().accept)
    with exit_on_user_error():
        for name in accepted - COMPONENTS.keys():
            raise UserError(f"unknown component '{name}'. {suggest_choices(name, COMPONENTS)}")
        accepted |= {"trainer"} if "experiment" in accepted else set()
        cases = run_golden_cases(accepted)
    lock, entries = read_lock(), {}
    for name, component in COMPONENTS.items():
        source_hash, entry = hash_component(component), lock["components"].get(component)
        code_id = entry["code_id"] if entry and name not in accepted else source_hash
        entries[component] = {"source_hash": source_hash, "code_id": code_id}
    for method, method_cases in cases.items():
        golden_cases.write_expected(method, method_cases)
    write_text(LOCK_PATH, json.dumps(lock | {"components": entries}, indent=1) + "\n")
    changed = [
        name for name, key in COMPONENTS.items() if entries[key] != lock["components"].get(key)
    ]
    print(f"Updated: {', '.join(changed) or 'nothing'}.")


if __name__ == "__main__":
    main()
