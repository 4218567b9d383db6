"""How the saved model beside this file and its expected predictions were made.

They stand for models that users already hold, so they are never made again: a release that cannot
reproduce them needs a migration. A new format gets a folder of its own.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from latentiv import LatentIV

HERE = Path(__file__).parent


def main() -> None:
    if (HERE / "model").exists():
        raise SystemExit(f"{HERE / 'model'} exists, and must stay as it is.")
    rng, rows = np.random.default_rng(0), 1_500
    table = pd.DataFrame(
        {
            "dose": rng.uniform(-2, 2, rows),
            "heat": rng.uniform(-2, 2, rows),
            "arm": rng.choice(["a", "b", "c"], rows),
            "age": rng.uniform(20, 60, rows),
        }
    )
    v = rng.normal(size=(rows, 2))
    z = np.c_[table["dose"] + (table["arm"] == "b"), table["heat"] + table["age"] / 40] + v
    features = [f"x{column}" for column in range(5)]
    table[features] = np.sinh(z @ rng.normal(size=(2, 5)) / 2) + 0.02 * rng.normal(size=(rows, 5))
    y = 2 * np.tanh(z[:, 0]) - z[:, 1] - v[:, 0] + 0.2 * rng.normal(size=rows)

    model = LatentIV(latent_dim=2, effort="quick")
    model.fit(table[features], y, table[["dose", "heat", "arm"]], controls=table[["age"]])
    model.save(HERE / "model")

    new = table.head(8).round(3)
    answers = {
        "predict": model.estimate(new, new),
        "do": model.estimate_do(new),
        "given": model.estimate_do(new, new, new),
        "latent": model.transform(new, new),
        "decoded": model.inverse_transform(model.transform(new, new)),
    }
    expected = [frame.add_prefix(f"{name} ") for name, frame in answers.items()]
    pd.concat([new, *expected], axis="columns").to_csv(HERE / "expected.csv", index=False)


if __name__ == "__main__":
    main()
