"""docs/write-a-paper.md, with its files taken from the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hsibench.config.suite import SuiteFilter
from hsibench.report.latex import has_latex
from hsibench.runs.plan import check_plan, plan_suite

PAGE = Path(__file__).parents[1] / "docs" / "write-a-paper.md"
FILE_NAME = re.compile(r"(?:as|in) `([\w/]+\.(?:py|yaml|tex))`")


def list_steps():
    """Return (path, content) for each code block; the path of shell commands is None."""
    blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    return [
        (None if language == "sh" else FILE_NAME.findall(text)[-1], content)
        for text, language, content in blocks
    ]


def test_tutorial_suite_is_valid_and_tunes_every_method_equally(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in list_steps():
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content, "utf-8")
    plan = plan_suite(SuiteFilter(suite="few_shot"))
    check_plan(plan)
    assert {len(group.grid) for group in plan.groups} == {2}


@pytest.mark.slow
@pytest.mark.skipif(not has_latex(), reason="needs pdflatex and IEEEtran")
def test_tutorial_run_as_written_gives_complete_report_and_manuscript(tmp_path):
    script = "".join(
        f"cat > {name} <<'END'\n{content}END\n" if name else content
        for name, content in list_steps()
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    report = tmp_path / "my-paper" / "results" / "few_shot"
    assert "Incomplete" not in (report / "captions.json").read_text("utf-8")
    assert (report / "report.pdf").is_file()
    assert "undefined" not in (tmp_path / "my-paper" / "paper.log").read_text(errors="replace")
