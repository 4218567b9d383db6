# Every entry is versioned and saved atomically with its lineage (see latentiv.datasets).
# `metadata.mlflow` says how a run logs it: as metrics, curves, terms, an artifact or the model.

sample:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/sample
  versioned: true
  metadata: {kedro-viz: {layer: data}}

schema:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/schema
  versioned: true
  metadata: {kedro-viz: {layer: data}}

source:
  type: latentiv.datasets.JSONDataset
  filepath: data/01_data/source.json
  versioned: true
  metadata: {kedro-viz: {layer: data}}

truth:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/truth
  versioned: true
  metadata: {kedro-viz: {layer: data}}

encoder:
  type: latentiv.datasets.RecordDataset
  filepath: data/02_representation/encoder
  versioned: true
  metadata: {kedro-viz: {layer: representation}}

latents:
  type: latentiv.datasets.RecordDataset
  filepath: data/02_representation/latents
  versioned: true
  metadata: {kedro-viz: {layer: representation}}

encoder_losses:
  type: latentiv.datasets.JSONDataset
  filepath: data/02_representation/encoder_losses.json
  versioned: true
  metadata: {kedro-viz: {layer: representation}, mlflow: curves}

first_stage:
  type: latentiv.datasets.RecordDataset
  filepath: data/03_first_stage/first_stage
  versioned: true
  metadata: {kedro-viz: {layer: first stage}}

first_stage_terms:
  type: latentiv.datasets.JSONDataset
  filepath: data/03_first_stage/first_stage_terms.json
  versioned: true
  metadata: {kedro-viz: {layer: first stage}, mlflow: artifact}

control_variables:
  type: latentiv.datasets.RecordDataset
  filepath: data/03_first_stage/control_variables
  versioned: true
  metadata: {kedro-viz: {layer: first stage}}

second_stage:
  type: latentiv.datasets.RecordDataset
  filepath: data/04_second_stage/second_stage
  versioned: true
  metadata: {kedro-viz: {layer: second stage}}

causal_model:
  type: latentiv.datasets.RecordDataset
  filepath: data/04_second_stage/causal_model
  versioned: true
  metadata: {kedro-viz: {layer: second stage}}

second_stage_losses:
  type: latentiv.datasets.JSONDataset
  filepath: data/04_second_stage/second_stage_losses.json
  versioned: true
  metadata: {kedro-viz: {layer: second stage}, mlflow: curves}

second_stage_terms:
  type: latentiv.datasets.JSONDataset
  filepath: data/04_second_stage/second_stage_terms.json
  versioned: true
  metadata: {kedro-viz: {layer: second stage}, mlflow: terms}

diagnostics:
  type: latentiv.datasets.RecordDataset
  filepath: data/05_model/diagnostics
  versioned: true
  metadata: {kedro-viz: {layer: checked model}}

model:
  type: latentiv.datasets.ModelDataset
  filepath: data/05_model/model
  versioned: true
  metadata: {kedro-viz: {layer: checked model}, mlflow: model}

naive_model:
  type: latentiv.datasets.RecordDataset
  filepath: data/06_evaluation/naive_model
  versioned: true
  metadata: {kedro-viz: {layer: results}}

predictions:
  type: latentiv.datasets.RecordDataset
  filepath: data/06_evaluation/predictions
  versioned: true
  metadata: {kedro-viz: {layer: results}}

do_curve:
  type: latentiv.datasets.TableDataset
  filepath: data/06_evaluation/do_curve.parquet
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}

metrics:
  type: latentiv.datasets.JSONDataset
  filepath: data/06_evaluation/metrics.json
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: metrics}

evaluation_figures:
  type: latentiv.datasets.FiguresDataset
  filepath: data/06_evaluation/evaluation_figures
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}

effects:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/effects.parquet
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}

action_curves:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/action_curves.parquet
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}

summary:
  type: latentiv.datasets.JSONDataset
  filepath: data/07_reporting/summary.json
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: metrics}

figures:
  type: latentiv.datasets.FiguresDataset
  filepath: data/07_reporting/figures
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}

report:
  type: latentiv.datasets.PageDataset
  filepath: data/07_reporting/report.html
  versioned: true
  metadata: {kedro-viz: {layer: results}, mlflow: artifact}
