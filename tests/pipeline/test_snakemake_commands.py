"""Snakemake's commands that show a workflow instead of running it."""

import json
import re
import zipfile

from toy import ROOT, run_command
from workspaces import SNAKEMAKE


def parse_edges(dot):
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', dot))
    return {f"{names[a]}->{names[b]}" for a, b in re.findall(r"(\d+) -> (\d+)", dot)}


def test_dry_run_lists_jobs_and_commands_and_writes_no_result(workspace):
    assert workspace.list_trained(*SNAKEMAKE, "-n", "-p", "--config", "seeds=3") == []
    assert workspace.output.count("rule train:") == 2
    assert re.search(r"hsibench train svm --scene toy .*--seed 2 ", workspace.output)
    assert "hsibench report results/runs" in workspace.output
    assert "2 of them training runs.\nRoughly" in workspace.output[-300:]


def test_dry_run_paper_suite_needs_no_data_or_torch(tmp_path):
    run_command("hsibench", "init", tmp_path)
    arguments = ("snakemake", "-n", "--cores", "4", "--config", "suite=paper", "seeds=1")
    output = run_command(
        *arguments, cwd=tmp_path, HSIBENCH_OFFLINE=1, PYTHONPROFILEIMPORTTIME=1
    ).stdout
    assert "jobs remain" in output and "of disk" in output
    assert "hsibench.pipeline.jobs" in output and " torch\n" not in output
    assert not (tmp_path / "data").exists()


def test_rulegraph_finished_suite_has_every_edge_of_the_picture_in_the_docs(workspace):
    edges = parse_edges(workspace.run("snakemake", "--rulegraph").stdout)
    assert {"prepare->train", "prepare->profile", "train->analyse", "analyse->report"} <= edges
    picture = (ROOT / "docs" / "rulegraph.svg").read_text()
    titles = re.findall(r"<title>(\w+)&#45;&gt;(\w+)</title>", picture)
    names = dict(re.findall(r"<title>(\d+)</title>.*?>(\w+)</text>", picture, re.DOTALL))
    assert {f"{names[a]}->{names[b]}" for a, b in titles} == edges


def test_lint_reports_only_the_documented_exception(workspace):
    output = workspace.run("snakemake", "--lint", check=False).stdout
    titles = set(re.findall(r"\* (.*):", output))
    assert titles == {"Specify a conda environment or container for each rule."}


def test_report_without_metadata_has_every_table_and_figure_with_its_caption(workspace):
    workspace.run("rm", "-r", ".snakemake")
    assert "metadata" not in workspace.run("snakemake", "--report", "all.zip").stdout
    with zipfile.ZipFile(workspace.directory / "all.zip") as archive:
        page = archive.read("all/report.html").decode()
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    assert {"main_toy.tex", "cost.tex", "maps_toy.png"} <= names
    captions = json.loads((workspace.directory / "results/toy/captions.json").read_text())
    assert captions["main_toy"]["text"][:20] in page and captions["cost"]["text"][:20] in page
    assert "Maps &#123;&#123; of }} &lt;all&gt; *toys*" in page
