import pytest

from hsibench.config.loading import read_yaml
from hsibench.config.method import load_method
from hsibench.errors import UserError

ALIAS_EXPANSION = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 2000))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title: " + "[" * 2000 + "]" * 2000, "nested more than 32"),
        ("title: &a [*a]", "nested more than 32"),
        (ALIAS_CHAIN, "nested more than 32"),
        (ALIAS_EXPANSION, "more than 256 KiB"),
        ("# " + "x" * 2**18, "more than 256 KiB"),
        ("epochs: !!int many", "not valid YAML"),
        ("epochs: " + "9" * 5000, "not valid YAML"),
        ("source: a.py:A\ntitle: [" + "x, " * 5000 + "]", "title: input should be a valid string"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_yaml_gets_short_message(tmp_path, text, cause):
    path = tmp_path / "net.yaml"
    path.write_text(text)
    with pytest.raises(UserError, match=cause) as caught:
        load_method(str(path))
    assert str(caught.value).startswith(str(path)) and len(str(caught.value)) < 500


@pytest.mark.parametrize("title", ["2024-06-01", "2024-13-01", "2024-06-01 10:00:00"])
def test_date_stays_text(tmp_path, title):
    (path := tmp_path / "scene.yaml").write_text(f"title: {title}\n")
    assert read_yaml(path) == {"title": title}


def test_upper_case_suffix_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params" / "methods").mkdir(parents=True)
    (tmp_path / "params/methods/mine.YAML").write_text("source: hsibench.models.svm:Svm\n")
    assert load_method("mine").path == load_method("params/methods/mine.YAML").path
