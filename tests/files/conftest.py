import pandas as pd
import pytest


@pytest.fixture
def clean():
    return pd.DataFrame(
        {
            "site": ["Zürich", "Genève", "Zürich", "Bern", "Bern"],
            "dose µg": [0.5, -1.25, 2.125, 1234.5, 0.0],
            "count": [3, 12000, 7, 45, 1],
            "y": [1.5, 2.5, -0.75, 4.0, 8.25],
        }
    )


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
