import json
import re
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
from report.fake_records import create_labels

from hsibench.config.suite import OUTPUT_KINDS
from hsibench.report import latex
from hsibench.report.latex import has_latex

MARKUP = ["A&B_1 %", "$x^2$ <b>", "[a]", "=1+1", "Grün", "玉米", r"\input{x} | *", "@a\nb"]
BUILD_SCRIPT = """
import sys
from pathlib import Path
from hsibench.config.suite import SuiteFilter
from hsibench.report.build import build_report
from hsibench.runs.plan import plan_suite
from hsibench.runs.store import RunStore

build_report(plan_suite(SuiteFilter(suite="mine")), RunStore(Path("runs")), Path("again"))
assert "torch" not in sys.modules
"""


def plan_suite_with_markup(workspace, count):
    """The names serve as classes, methods, families and variants."""
    workspace.add_scene("toy", create_labels(), title=MARKUP[0], classes=MARKUP[:2] + MARKUP[4:6])
    names = [f"m{index}" for index in range(count)]
    for index, name in enumerate(names):
        workspace.add_method(name, title=MARKUP[index % 8], family=MARKUP[index // 3])
    variants = {name: {"epochs": index + 1} for index, name in enumerate(MARKUP)}
    symbols = string.punctuation + "Łąka λΩς Поле ±→\x00😀"
    ablation = {"kind": "ablation", "variants": variants, "methods": ["m0"], "title": symbols}
    workspace.plan_suite("per_class", ablation, "cost", methods=names, title=MARKUP[1], seeds=2)


def read_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def test_page_links_need_no_other_file(workspace):
    workspace.plan_suite("per_class", "splits", methods=["a"], seeds=1).build_report()
    links = re.findall(r'(?:src|href)="(.{5})', (workspace.out / "report.html").read_text("utf-8"))
    assert "data:" in links and all(link.startswith(("data:", "#")) for link in links)


def test_renderers_markup_in_names_stays_text(workspace):
    plan_suite_with_markup(workspace, 8)
    workspace.build_report()
    variants = [row["Variant"] for row in workspace.read_rows("ablation")]
    assert variants[:6] == ["A&B_1 %", "$x^2$ <b>", "[a]", "'=1+1", "Grün", "玉米"]
    assert "\n'=1+1," in workspace.read_text("ablation.runs.csv")
    markdown = workspace.read_text("ablation.md")
    for text in (r"A&amp;B_1 %", r"\$x\^2\$ &lt;b&gt;", r"\[a\]", r"\\input{x} \| \*", "@a b"):
        assert f"| {text} " in markdown
    page = (workspace.out / "report.html").read_text("utf-8")
    assert "$x^2$ &lt;b&gt;" in page and "$x^2$ <b>" not in page
    tex = workspace.read_text("ablation.tex")
    assert "玉米 &" in tex and "7389" not in tex
    assert r"A\&B\_1 \% &" in tex and r"Gr\"un &" in tex and r"\input" not in tex


@pytest.mark.parametrize(("methods", "part_count"), [(13, 1), (21, 2)])
def test_latex_tables_in_two_columns_compile_and_fit(workspace, with_latex, methods, part_count):
    plan_suite_with_markup(workspace, methods)
    assert workspace.build_report().pdf.read_bytes().startswith(b"%PDF")
    assert workspace.read_text("per_class_toy.tex").count(r"\toprule") == part_count
    tables = "".join(rf"\input{{out/tables/{output.name}}}" for output in workspace.plan.outputs)
    Path("paper.tex").write_text(
        r"\documentclass[journal]{IEEEtran}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}Text.{tables}\end{{document}}"
    )
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    subprocess.run(command, check=True, capture_output=True)
    log = Path("paper.log").read_text(errors="replace")
    assert not re.search("Overfull|too large|Missing character", log)


def test_build_report_latex_fails_keeps_other_files(workspace, with_latex, monkeypatch, caplog):
    assert workspace.plan_suite("per_class", methods=["a"], seeds=1).build_report().pdf.is_file()
    monkeypatch.setattr(latex, "render_table", lambda table, name: r"\undefined")
    assert workspace.build_report().pdf is None
    assert "LaTeX failed (Undefined control sequence). See out/report-latex.log" in caplog.text
    assert r"\undefined" in (workspace.out / "report-latex.log").read_text()
    assert not (workspace.out / "report.pdf").exists() and (workspace.out / "report.html").is_file()


def test_build_report_all_kinds_without_torch_or_scene_gives_same_bytes(
    workspace, all_outputs, monkeypatch
):
    monkeypatch.setattr(latex, "has_latex", has_latex)
    report = workspace.plan_suite(*all_outputs, methods=["a", "whole"], seeds=2).build_report()
    assert {output.config.kind for output in workspace.plan.outputs} == set(OUTPUT_KINDS)
    Path("params/scenes/toy.npy").unlink()
    subprocess.run([sys.executable, "-c", BUILD_SCRIPT], check=True)
    first, again = read_files(workspace.out), read_files(Path("again"))
    assert [name for name in first if first[name] != again.get(name)] == []
    assert (report.pdf is not None) == has_latex()


def test_build_report_all_kinds_without_records_says_incomplete(workspace, all_outputs):
    workspace.plan_suite(*all_outputs, methods=["a", "whole"], write_records=False)
    assert workspace.build_report().missing == len(workspace.plan.runs)
    page = (workspace.out / "report.html").read_text("utf-8")
    assert len(re.findall(r"Incomplete: (\d+) of \1 runs? ", page)) == len(all_outputs)


def test_build_report_all_kinds_from_run_json_alone_keeps_scores(workspace, all_outputs):
    mcnemar = {"name": "mcnemar", "kind": "significance", "against": "a", "test": "mcnemar"}
    workspace.plan_suite(*all_outputs, mcnemar, methods=["a", "whole"], seeds=1)
    for path in list(workspace.writer.root.rglob("*.npz")):
        path.unlink()
    assert workspace.build_report().missing == 0
    expected = f"{workspace.read_record(workspace.list_runs('a')[0])['metrics']['oa']:.2f}"
    for name in ("per_class_toy", "ablation", "cost", "reported", "significance", "ranks"):
        assert expected in workspace.read_text(f"{name}.csv"), name
    assert workspace.read_table("mcnemar")["Whole†"]["Verdict"] == "no pixels.npz"
    captions = json.loads((workspace.out / "captions.json").read_text("utf-8"))
    assert "runs of A and Whole have no pixels.npz" in captions["distance"]["text"]


def test_page_headings_are_titles(workspace):
    outputs = {"name": "t1", "kind": "per_class"}, {"name": "t2", "kind": "cost", "title": "Speed"}
    workspace.plan_suite(*outputs, methods=["a"], seeds=1).build_report()
    headings = re.findall("<h2>(.*)</h2>", (workspace.out / "report.html").read_text("utf-8"))
    assert headings == ["Table 1: Accuracy of each class, Toy", "Table 2: Speed"]


def test_latex_labels_non_ascii_scene_names_are_distinct(workspace):
    names = ["龙口", "洪湖", "a b", "a-b", "a+b"]
    for name in names:
        workspace.add_scene(name, create_labels())
    workspace.plan_suite("per_class", scenes=names, methods=["a"], seeds=1).build_report()
    sources = (workspace.read_text(f"per_class_{name}.tex") for name in names)
    labels = {re.search(r"\\label\{([\w:-]+)\}", source, re.ASCII)[1] for source in sources}
    assert len(labels) == len(names) and "tab:per_class_a-b" in labels


def test_escape_latex_any_character_compiles_with_pdflatex(with_latex):
    text = " ".join(map(chr, [*range(0x600), *range(0x1E00, 0x2800), *range(0xFB00, 0xFB07)]))
    assert latex.compile_pdf("玉米", text, [], []).startswith(b"%PDF")


def test_pdf_chinese_class_name_prints_code_points(workspace, with_latex):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    workspace.add_scene("toy", create_labels(), classes={2: "玉米"})
    pdf = workspace.plan_suite("per_class", methods=["a"], seeds=1).build_report().pdf
    assert b"2. [U+7389][U+7C73]" in subprocess.check_output(["pdftotext", pdf, "-"])
