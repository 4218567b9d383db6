# What a cell of a study leaves, beside the entries of an ordinary run.

latent_measures:
  type: latentiv.datasets.JSONDataset
  filepath: data/06_evaluation/latent_measures.json
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation, preview: false}}

effect_measures:
  type: latentiv.datasets.JSONDataset
  filepath: data/06_evaluation/effect_measures.json
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation, preview: false}}
