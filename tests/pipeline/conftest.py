import pytest
from workspaces import Workspace

OUTPUTS = """
  - {name: maps, kind: maps, methods: [location], title: 'Maps {{ of }} <all> *toys*'}
  - {name: cost, kind: cost, methods: [location]}
"""


@pytest.fixture(scope="session")
def finished_workspace(tmp_path_factory):
    """Two seeds of the controls, with an analysis and a profile, committed. Tests copy it."""
    workspace = Workspace.create(tmp_path_factory.mktemp("with spaces"), outputs=OUTPUTS)
    assert workspace.list_trained() == [("location", 0), ("location", 1), ("svm", 0), ("svm", 1)]
    workspace.commit()
    return workspace


@pytest.fixture
def workspace(finished_workspace, tmp_path):
    return finished_workspace.copy(tmp_path, "it's a copy")
