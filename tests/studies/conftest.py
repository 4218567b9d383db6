import pytest
import yaml


@pytest.fixture
def declare(tmp_path):
    """Writes a small study, with any changes, and gives its path."""

    def write(**changes):
        settings = {
            "repetitions": 2,
            "world": {"preset": "linear", "rows": 300, "test_rows": 100, "shifts": [1]},
            "methods": {"linear": {"encoder": "linear", "second_stage": "linear"}},
        }
        path = tmp_path / "small.yml"
        path.write_text(yaml.safe_dump(settings | changes, sort_keys=False))
        return path

    return write
