"""Workspaces with a toy suite, driven by the real snakemake and dvc."""

import json
import re
import shutil
import time
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from toy import ROOT, run_command, write_toy

from hsibench.pipeline.init import init_workspace

SNAKEMAKE = ("snakemake", "--cores", "4", "--resources", "gpu=1")
SUITE = """
seeds: {seeds}
scenes: [toy]
methods: [{methods}]
protocol: {{epochs: 2, patch: 5}}
outputs:
  - {{name: main, kind: per_class}}
"""
# TinyNet, which runs `hook` before each training step, in the job's process.
HOOKED_MODEL = """
import os, pathlib, time, torch
from tiny_net import TinyNet

def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.05)

def hook(step):
{hook}

class Hooked(TinyNet):
    step_count = 0

    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            self.step_count += 1
            hook(self.step_count)
        return super().forward(x)
"""
HOOKED_SETTINGS = {"epochs": 2, "patch": 5, "batch": 10, "lr": 0.003}


def add_toy_suite(directory, seeds=2, methods="svm, location", outputs=""):
    write_toy(directory / "params" / "scenes")
    suite = SUITE.format(seeds=seeds, methods=methods) + outputs
    (directory / "params" / "suites" / "toy.yaml").write_text(suite)
    config = directory / "params" / "config.yaml"
    config.write_text(config.read_text().replace("suite: quick", "suite: toy"))


def list_records(directory):
    """Each record's (method, seed, id), with its training time, which no two trainings share."""
    records = {}
    for path in directory.glob("results/runs/*/*/*/run.json"):
        seed, run_id = path.parent.name[1:].split("-")
        seconds = re.search(rb'"seconds": .*', path.read_bytes())
        records[path.parts[-4], int(seed), run_id] = seconds and seconds[0]
    return records


def read_shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@dataclass
class Workspace:
    """A workspace with its own copy of the package, laid out as in a wheel, for tests to edit."""

    directory: Path
    extra_variables: dict = field(default_factory=dict)

    @classmethod
    def create(cls, parent, name="study", **suite):
        ignore = shutil.ignore_patterns("*.nb?")
        site = shutil.copytree(ROOT / "src", parent / "site", ignore=ignore)
        build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
        for source, target in build["targets"]["wheel"]["force-include"].items():
            (site / target).parent.mkdir(exist_ok=True)
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
                ROOT / source, site / target
            )
        init_workspace(parent / name)
        add_toy_suite(parent / name, **suite)
        return cls(parent / name)

    def copy(self, parent, name="study"):
        shutil.copytree(self.directory.with_name("site"), parent / "site")
        return Workspace(shutil.copytree(self.directory, parent / name, symlinks=True))

    @property
    def variables(self):
        identity = {"NAME": "A", "EMAIL": "a@example.org"}
        return {
            "PYTHONPATH": self.directory.with_name("site"),
            "DVC_SITE_CACHE_DIR": self.directory.with_name("dvc-site"),
            "TEXINPUTS": ".",  # hides IEEEtran, so that no time goes to the PDF
            **{f"GIT_{r}_{k}": v for r in ("AUTHOR", "COMMITTER") for k, v in identity.items()},
            **self.extra_variables,
        }

    def run(self, *arguments, check=True, **variables):
        return run_command(
            *arguments, cwd=self.directory, check=check, **self.variables | variables
        )

    def list_trained(self, *arguments, **variables):
        """Run a command, and return the (method, seed) of each run that it trained."""
        before = list_records(self.directory)
        self.output = self.run(*arguments or SNAKEMAKE, **variables).stdout
        after = list_records(self.directory)
        assert before.keys() <= after.keys()
        return sorted(key[:2] for key in after if before.get(key) != after[key])

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--message", "Run")

    def edit(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        (self.directory / name).write_text(text.replace(old, new))

    def edit_package(self, name, old, new):
        self.edit(f"../site/hsibench/{name}", old, new)

    def add_hooked_model(self, hook):
        methods = self.directory / "params" / "methods"
        shutil.copy(ROOT / "examples" / "tiny_net.py", methods)
        (methods / "hooked.py").write_text(HOOKED_MODEL.format(hook=hook))
        config = HOOKED_SETTINGS | {"source": "hooked.py:Hooked", "model": {"width": 32}}
        (methods / "hooked.yaml").write_text(json.dumps(config))

    def find(self, pattern):
        (path,) = self.directory.glob(pattern)
        return path

    def read_table(self, name="main_toy.tex"):
        return (self.directory / "results" / "toy" / "tables" / name).read_text()
