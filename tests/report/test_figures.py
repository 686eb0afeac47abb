import itertools

import numpy as np
import pytest
from matplotlib import font_manager
from report.fake_records import create_labels

from hsibench.data.colors import get_class_colors
from hsibench.errors import UserError
from hsibench.report.build import get_builder
from hsibench.report.figures import canvas


def plot(workspace, index=0):
    context = workspace.load_context(index)
    with canvas.use_style(context):
        figure, caption = get_builder(context)(context)
        figure.draw_without_rendering()
    return figure, caption


def list_titles(figure):
    return [title.replace("\n", ", ") for axes in figure.axes if (title := axes.get_title())]


def list_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_maps_show_lettered_scene_split_and_methods(workspace):
    figure, _ = plot(workspace.plan_suite("maps", methods=["a", "whole"]))
    oa = workspace.read_record(workspace.list_runs("a")[0])["metrics"]["oa"]
    assert list_titles(figure)[:5] == [
        "(a) False colour",
        "(b) Ground truth",
        "(c) Training, 282 pixels",
        "(d) Test, 2,510 pixels",
        f"(e) A, OA {oa:.2f}",
    ]
    assert list_titles(figure)[5].startswith("(f) Whole†")
    expected = ["2. Wheat", "5. Corn", "9. Soil", "11. Recorded 11", "Unlabelled"]
    assert list_legend_labels(figure) == expected


def test_maps_class_has_one_color_in_every_panel_and_legend(workspace):
    (figure, _), corn = plot(workspace.plan_suite("maps", methods=["a"])), get_class_colors(4)[1]
    pixels = np.load(workspace.get_path(workspace.list_runs("a")[0], "pixels.npz"))
    is_corn = pixels["labels"] == 5
    masks = [is_corn, is_corn & (pixels["split"] == 1), is_corn & (pixels["split"] == 3)]
    for axes, mask in zip(figure.axes[1:4], masks, strict=True):
        assert np.array_equal((axes.images[0].get_array() == corn).all(axis=-1), mask)
    assert (figure.axes[4].images[0].get_array()[pixels["prediction"] == 5] == corn).all()
    assert figure.legends[0].legend_handles[1].get_facecolor()[:3] == pytest.approx(corn / 255)


@pytest.mark.parametrize("mask_background", [False, True])
def test_maps_mask_background_blackens_unlabeled_pixels(workspace, mask_background):
    output = {"kind": "maps", "mask_background": mask_background}
    figure, _ = plot(workspace.plan_suite(output, methods=["a"]))
    is_black = ~figure.axes[-1].images[0].get_array().any(axis=-1)
    assert np.array_equal(is_black, (create_labels() == 0) & mask_background)


def test_maps_inset_enlarges_its_region(workspace):
    figure, _ = plot(workspace.plan_suite({"kind": "maps", "inset": [15, 2, 10, 8]}, methods=["a"]))
    for axes in figure.axes:
        (inset,) = axes.child_axes
        assert np.array_equal(inset.images[0].get_array(), axes.images[0].get_array()[15:25, 2:10])


def test_maps_inset_outside_scene_is_refused(workspace):
    workspace.plan_suite({"kind": "maps", "inset": [55, 2, 10, 8]}, methods=["a"])
    with pytest.raises(UserError, match="extends beyond the 60 x 48 pixels of toy"):
        workspace.build_report()


def test_maps_without_analysis_show_test_pixels(workspace):
    workspace.plan_suite("maps", methods=["a"], write_records=False)
    pixels = workspace.writer.write_run(workspace.list_runs("a")[0])
    figure, caption = plot(workspace)
    assert np.array_equal(figure.axes[-1].images[0].get_array().any(axis=-1), pixels.split == 3)
    assert "The maps of A hold the test pixels only." in caption.notes


@pytest.mark.parametrize(("shape", "count"), [((35, 190), 13), ((148, 26), 13), ((40, 40), 1)])
def test_maps_any_scene_shape_keeps_it_without_clipping_or_overlap(workspace, shape, count):
    workspace.add_scene("toy", create_labels(*shape))
    for index in range(count):
        workspace.add_method(f"m{index}", title=f"SS-ConvNeXt{index}")
    figure, _ = plot(workspace.plan_suite("maps", methods=[f"m{index}" for index in range(count)]))
    assert figure.get_figwidth() == 7.16 and figure.get_figheight() < 7.7
    box = figure.axes[0].bbox
    assert box.height / box.width == pytest.approx(shape[0] / shape[1])
    boxes = [part.get_window_extent() for axes in figure.axes for part in (axes, axes.title)]
    boxes.append(figure.legends[0].get_window_extent())
    assert all(figure.bbox.contains(*b.min) and figure.bbox.contains(*b.max) for b in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("kind", ["maps", "tsne", "confusion_matrix"])
def test_panels_method_without_runs_is_left_out_and_named(workspace, kind):
    workspace.plan_suite(kind, methods=["b", "a"], seeds=1).remove_runs(*workspace.list_runs("b"))
    figure, caption = plot(workspace)
    assert "A, OA" in list_titles(figure)[-1] and "B" not in "".join(list_titles(figure))
    assert "Runs finished: B 0/1." in caption.notes


def test_tsne_method_without_features_is_named(workspace):
    figure, caption = plot(workspace.plan_suite("tsne", methods=["a", "control"]))
    assert len(figure.axes) == 1 and "No features to show: Control." in caption.notes


@pytest.mark.parametrize("kind", ["tsne", "residual_maps"])
def test_panels_missing_analysis_says_incomplete(workspace, kind):
    workspace.plan_suite(kind, methods=["whole"], write_records=False)
    workspace.writer.write_run(workspace.list_runs("whole")[0])
    assert "Incomplete: the weights of Whole were not analysed." in plot(workspace)[1].text


def test_residual_maps_name_highest_class_and_have_color_bars(workspace):
    figure, _ = plot(workspace.plan_suite("residual_maps", methods=["whole"]))
    assert list_titles(figure)[:2] == ["(a) FULL→FULL, Wheat", "(b) FULL→VIS, Corn"]
    assert figure.axes[0].images[0].colorbar.get_ticks() == pytest.approx([0.2, 0.3])


def test_confusion_matrix_sums_runs_and_normalizes_rows(workspace):
    workspace.plan_suite("confusion_matrix", methods=["a"], seeds=2).set_oa("a", [60, 80])
    values = plot(workspace)[0].axes[0].collections[0].get_array()
    assert values[:2].tolist() == [[70, 30, 0, 0], [0, 70, 30, 0]]


@pytest.mark.parametrize(
    ("keys", "x_values"), [({"fractions": [0.2, 0.05]}, [5, 20]), ({"counts": [10, 5]}, [5, 10])]
)
def test_ratio_curve_plots_means_and_names_missing_runs_in_caption(workspace, keys, x_values):
    workspace.add_scene("other", create_labels())
    output = {"kind": "ratio_curve", **keys}
    workspace.plan_suite(output, scenes=["toy", "other"], methods=["a", "b"], seeds=2)
    workspace.set_oa("a", [60, 70, 80, 90] * 2)
    other_runs = [run for run in workspace.plan.runs if run.spec.scene == "other"]
    workspace.remove_runs(workspace.list_runs("b")[0], *other_runs)
    figure, caption = plot(workspace)
    (axes,) = figure.axes
    assert axes.lines[0].get_xydata().T.tolist() == [x_values, [65, 85]]
    assert list_legend_labels(figure) == ["A", "B"]
    assert "Runs finished: A 4/8, B 3/8." in caption.notes


def test_sensitivity_one_setting_plots_curve(workspace):
    output = {"kind": "sensitivity", "grid": {"patch": [3, 5, 7]}}
    workspace.plan_suite(output, methods=["a"], seeds=1).set_oa("a", [60, 80, 70])
    (axes,) = plot(workspace)[0].axes
    assert axes.lines[0].get_ydata().tolist() == [60, 80, 70]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["3", "5", "7"]


def test_sensitivity_two_settings_plots_heatmap(workspace):
    output = {"kind": "sensitivity", "grid": {"patch": [3, 5], "lr": [0.1, 0.01, 0.001]}}
    workspace.plan_suite(output, methods=["a", "control"], seeds=1).set_oa("a", range(1, 7))
    (axes,) = plot(workspace)[0].axes
    assert axes.collections[0].get_array().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("Patch size", "Learning rate")


def test_training_curves_plot_mean_loss_and_validation_oa(workspace):
    settings = {"epochs": 3, "validation_curve": True}
    workspace.plan_suite("training_curves", methods=["a", "control"], settings=settings)
    figure, _ = plot(workspace)
    histories = [workspace.read_record(run)["fit"] for run in workspace.list_runs("a")]
    for axes, field in zip(figure.axes, ("losses", "validation_oas"), strict=True):
        assert axes.lines[0].get_xdata().tolist() == [1, 2, 3]
        assert axes.lines[0].get_ydata() == pytest.approx(np.mean([h[field] for h in histories], 0))
    assert list_legend_labels(figure) == ["A"]


def test_training_curves_format_1_record_plots_loss_only(workspace):
    (run,) = workspace.plan_suite("training_curves", methods=["a"], seeds=1).list_runs("a")
    workspace.edit_record(run, fit={"epoch": 2, "validation_oa": 50, "losses": [2, 1]})
    figure, caption = plot(workspace)
    assert [axes.lines[0].get_ydata().tolist() for axes in figure.axes] == [[2, 1]]
    assert any(note.startswith("No validation curve: A") for note in caption.notes)


def test_accuracy_cost_plots_each_method_at_its_cost(workspace):
    output = {"kind": "accuracy_cost", "costs": ["params", "test_time"]}
    workspace.plan_suite(output, methods=["a", "control"], seeds=2).set_oa("a", [60, 80])
    workspace.writer.write_profile(workspace.list_runs("a")[0], params=12_000)
    params, time = plot(workspace)[0].axes
    assert params.lines[0].get_xydata().tolist() == [[12, 70]]
    assert len(time.containers) == 2 * len(params.containers)


def test_method_style_30_methods_distinct_and_same_in_every_figure(workspace):
    names = [f"m{index}" for index in range(30)]
    for name in names:
        workspace.add_method(name)
    outputs = {"kind": "ratio_curve", "fractions": [0.1]}, {"kind": "distance", "methods": ["m17"]}
    workspace.plan_suite(*outputs, methods=names, seeds=1)
    all_styles, (style,) = (
        [(h.get_color(), (h.get_marker(), h.get_fillstyle())) for h in legend.legend_handles]
        for legend in (plot(workspace, index)[0].legends[0] for index in (0, 1))
    )
    assert [len(set(values)) for values in zip(*all_styles, strict=True)] == [30, 30]
    assert style == all_styles[17]


def test_distance_shows_pixel_counts_and_sd_from_the_gap_on(workspace):
    workspace.plan_suite("distance", methods=["a"], seeds=2, write_records=False)
    for run in workspace.list_runs("a"):
        workspace.writer.write_run(run, error_rate=run.spec.seed / 2)
    random, buffered = plot(workspace)[0].axes
    first_bin, count = random.get_xticklabels()[0].get_text().split()
    assert first_bin == "1" and 282 < int(count.replace(",", "")) <= 8 * 282
    assert buffered.get_xticklabels()[0].get_text().startswith("9\N{EN DASH}11\n")
    (_, low), (_, high) = random.collections[0].get_segments()[0]
    assert high - low == pytest.approx(2 * 37.5 / 2**0.5, abs=5)  # accuracies of 100 and 62.5


@pytest.mark.filterwarnings("error")
def test_figure_text_without_font_is_literal_with_code_points(workspace, monkeypatch):
    monkeypatch.setattr(canvas, "find_system_fonts", lambda codes: {})
    workspace.add_scene("toy", create_labels(), classes={2: r"$\broken{$", 5: "玉米"})
    figure, _ = plot(workspace.plan_suite("maps", methods=["a"]))
    assert list_legend_labels(figure)[:2] == [r"2. $\broken{$", "5. [U+7389][U+7C73]"]
    context = workspace.load_context()
    pdf = canvas.render_figure(get_builder(context), context).pdf
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each missing glyph
def test_figure_text_with_cjk_font_installed_keeps_characters(workspace):
    if not any("CJK" in path or "wqy" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs a CJK font")
    workspace.add_scene("toy", create_labels(), classes={5: "玉米"})
    figure, _ = plot(workspace.plan_suite("maps", methods=["a"]))
    assert list_legend_labels(figure)[1] == "5. 玉米"


def test_maps_scene_colors_replace_the_defaults(workspace):
    workspace.add_scene("toy", create_labels(), colors={5: "#102030"})
    image = plot(workspace.plan_suite("maps", methods=["a"]))[0].axes[1].images[0].get_array()
    assert (image[create_labels() == 5] == [16, 32, 48]).all()
