"""The steps of docs/add-a-model.md."""

from workspaces import SNAKEMAKE, Workspace, read_shell_blocks

OUTPUTS = """
  - {name: cost, kind: cost}
  - {name: maps, kind: maps}
  - {name: tsne, kind: tsne}
  - {name: curve, kind: ratio_curve, fractions: [0.1]}
"""


def test_guide_puts_a_model_in_every_table_and_retrains_no_baseline(tmp_path):
    workspace = Workspace.create(tmp_path, seeds=1, methods="location", outputs=OUTPUTS)
    workspace.run(*SNAKEMAKE)
    steps = read_shell_blocks("add-a-model.md")[0]
    assert workspace.list_trained("bash", "-e", "-c", steps) == [("tiny_net", 0)]
    assert "TinyNet" in workspace.read_table()
    assert "TinyNet" in workspace.read_table("cost.tex")
    for figure in ("maps_toy", "tsne_toy", "curve"):
        assert workspace.find(f"results/toy/figures/{figure}.png").stat().st_size
    assert workspace.find("results/runs/tiny_net/toy/*/analysis-*.npz")
