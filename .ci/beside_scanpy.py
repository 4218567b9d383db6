"""Fits cells that scanpy prepared, and has anndata write the latents beside them."""

import anndata
import numpy as np
import pandas as pd
import scanpy

from latentiv import LatentIV

rng = np.random.default_rng(0)
cells = pd.DataFrame(
    {"guide": rng.choice(["control", "TP53", "MYC"], 600)}, [f"cell{row}" for row in range(600)]
)
confounder = rng.normal(size=600)
state = cells["guide"].map({"control": 0, "TP53": 2, "MYC": -2}).to_numpy() + confounder
cells["growth"] = 1.5 * state + 2 * confounder + rng.normal(size=600)
genes = np.outer(state, rng.normal(size=20)) + 0.1 * rng.normal(size=(600, 20))
data = anndata.AnnData(genes, obs=cells)
scanpy.pp.scale(data)

model = LatentIV(latent_dim=1, effort="quick")
model.fit(data.to_df(), data.obs["growth"], instruments=data.obs[["guide"]])
data.obsm["latents"] = np.asarray(model.transform(data.to_df()))
data.write_h5ad("cells.h5ad")

assert abs(np.corrcoef(scanpy.read_h5ad("cells.h5ad").obsm["latents"][:, 0], state)[0, 1]) > 0.99
knockout, control = model.predict_do(pd.DataFrame({"guide": ["TP53", "control"]}))
assert abs(knockout - control - 3) < 0.75, knockout - control
