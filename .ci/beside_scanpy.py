"""Fits cells that scanpy prepared, and has anndata write the latents beside them."""

import anndata
import pandas as pd
import scanpy

from latentiv import LatentIV
from latentiv.simulation import Screen, latent_r2, simulate_screen

screen = simulate_screen(Screen(cells=3_000, genes=500, guides=10, active=1, programme=0.3))
data = screen.to_anndata()
scanpy.pp.filter_genes(data, min_cells=3)
scanpy.pp.normalize_total(data)
scanpy.pp.log1p(data)

model = LatentIV(effort="quick").fit(data, "growth", instruments="guide")
data.obsm["latents"] = model.transform(data)
data.write_h5ad("cells.h5ad")

assert latent_r2(anndata.read_h5ad("cells.h5ad").obsm["latents"].to_numpy(), screen.z) > 0.9
found = model.predict_do(pd.DataFrame({"guide": screen.under_guide.index}))
assert abs(found.to_numpy() - screen.under_guide.to_numpy()).max() < 0.3
