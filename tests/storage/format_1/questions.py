"""What the stored models are asked, through documented calls alone."""

import numpy as np
import pandas as pd

CATALOG_PARAMETERS = {
    "simulation": {"preset": "linear", "rows": 150, "test_rows": 10, "shifts": [1.0]},
    "model": {"encoder": "linear", "latent_dim": 2},
    "tracking": {"enabled": False},
}


def as_images(table):
    """An 8 x 8 picture of each row's features."""
    patterns = np.cos(np.arange(5 * 64).reshape(5, 64) ** 2 / 50)
    return (table.filter(like="x").to_numpy() @ patterns).reshape(-1, 8, 8)


def answers(model, rows):
    x = rows if hasattr(model, "feature_names_in_") else as_images(rows)
    other = x.iloc[[0]] if x is rows else x[:1]
    latents = np.asarray(model.transform(x, rows))
    found = {
        "predict": model.estimate(x, rows),
        "effect": model.effect(other, x, rows),
        "do": model.estimate_do(rows),
        "do at controls": model.estimate_do(rows, controls=rows),
        "do at features": model.estimate_do(rows, x, rows),
        "latent": latents,
        "decoded": np.asarray(model.inverse_transform(latents)).reshape(len(rows), -1)[:, :5],
    }
    frames = [pd.DataFrame(values).add_prefix(f"{name}: ") for name, values in found.items()]
    return pd.concat(frames, axis="columns")
