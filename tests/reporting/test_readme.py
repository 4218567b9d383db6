"""The README's example on real data runs as it is written, and gives what the README says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_example_writes_the_report_that_the_readme_shows(page, tmp_path):
    (code,) = (own for own in re.findall(r"```python\n(.*?)```", README, re.S) if "card" in own)
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code], cwd=tmp_path, check=True
    )
    page.goto((tmp_path / "report.html").as_uri())
    (described,) = re.findall(r"!\[(.*?)\]\(docs/figures/report.png\)", README, re.S)
    shown, found = (
        [float(number) for number in re.findall(r"\d+\.\d+", text)]
        for text in (described, page.inner_text("#headline .lead"))
    )
    assert len(found) == 3 and found == pytest.approx(shown, abs=0.005)
    assert page.locator("#dose-response img, #sensitivity img").count() == 2
