# Every entry is versioned and saved atomically with its lineage (see latentiv.datasets).
# `metadata.mlflow` says how a run logs it: metrics, curves, terms, table, artifact or model.
# Layers are numbered because Kedro-Viz sorts by name those that a pipeline's nodes do not order.

sample:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/sample
  versioned: true
  metadata: {kedro-viz: {layer: 1 data}}

schema:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/schema
  versioned: true
  metadata: {kedro-viz: {layer: 1 data}}

source:
  type: latentiv.datasets.JSONDataset
  filepath: data/01_data/source.json
  versioned: true
  metadata: {kedro-viz: {layer: 1 data}}

truth:
  type: latentiv.datasets.RecordDataset
  filepath: data/01_data/truth
  versioned: true
  metadata: {kedro-viz: {layer: 1 data}}

encoder:
  type: latentiv.datasets.RecordDataset
  filepath: data/02_representation/encoder
  versioned: true
  metadata: {kedro-viz: {layer: 2 representation}}

latents:
  type: latentiv.datasets.RecordDataset
  filepath: data/02_representation/latents
  versioned: true
  metadata: {kedro-viz: {layer: 2 representation}}

encoder_losses:
  type: latentiv.datasets.JSONDataset
  filepath: data/02_representation/encoder_losses.json
  versioned: true
  metadata: {kedro-viz: {layer: 2 representation}, mlflow: curves}

first_stage:
  type: latentiv.datasets.RecordDataset
  filepath: data/03_first_stage/first_stage
  versioned: true
  metadata: {kedro-viz: {layer: 3 first stage}}

first_stage_terms:
  type: latentiv.datasets.JSONDataset
  filepath: data/03_first_stage/first_stage_terms.json
  versioned: true
  metadata: {kedro-viz: {layer: 3 first stage}, mlflow: artifact}

control_variables:
  type: latentiv.datasets.RecordDataset
  filepath: data/03_first_stage/control_variables
  versioned: true
  metadata: {kedro-viz: {layer: 3 first stage}}

second_stage:
  type: latentiv.datasets.RecordDataset
  filepath: data/04_second_stage/second_stage
  versioned: true
  metadata: {kedro-viz: {layer: 4 second stage}}

causal_model:
  type: latentiv.datasets.RecordDataset
  filepath: data/04_second_stage/causal_model
  versioned: true
  metadata: {kedro-viz: {layer: 4 second stage}}

second_stage_losses:
  type: latentiv.datasets.JSONDataset
  filepath: data/04_second_stage/second_stage_losses.json
  versioned: true
  metadata: {kedro-viz: {layer: 4 second stage}, mlflow: curves}

second_stage_terms:
  type: latentiv.datasets.JSONDataset
  filepath: data/04_second_stage/second_stage_terms.json
  versioned: true
  metadata: {kedro-viz: {layer: 4 second stage}, mlflow: terms}

diagnostics:
  type: latentiv.datasets.RecordDataset
  filepath: data/05_model/diagnostics
  versioned: true
  metadata: {kedro-viz: {layer: 5 diagnostics}}

model:
  type: latentiv.datasets.ModelDataset
  filepath: data/05_model/model
  versioned: true
  metadata: {kedro-viz: {layer: 5 diagnostics}, mlflow: model}

naive_model:
  type: latentiv.datasets.RecordDataset
  filepath: data/06_evaluation/naive_model
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation}}

predictions:
  type: latentiv.datasets.RecordDataset
  filepath: data/06_evaluation/predictions
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation}}

do_curve:
  type: latentiv.datasets.TableDataset
  filepath: data/06_evaluation/do_curve.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation}, mlflow: table}

metrics:
  type: latentiv.datasets.JSONDataset
  filepath: data/06_evaluation/metrics.json
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation}, mlflow: metrics}

evaluation_figures:
  type: latentiv.datasets.FiguresDataset
  filepath: data/06_evaluation/evaluation_figures
  versioned: true
  metadata: {kedro-viz: {layer: 6 evaluation}, mlflow: artifact}

effects:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/effects.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

contrasts:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/contrasts.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

comparison:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/comparison.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

signature:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/signature.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

sensitivity:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/sensitivity.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

best_action:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/best_action.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

action_curves:
  type: latentiv.datasets.TableDataset
  filepath: data/07_reporting/action_curves.parquet
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: table}

summary:
  type: latentiv.datasets.JSONDataset
  filepath: data/07_reporting/summary.json
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: metrics}

figures:
  type: latentiv.datasets.FiguresDataset
  filepath: data/07_reporting/figures
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: artifact}

report:
  type: latentiv.datasets.PageDataset
  filepath: data/07_reporting/report.html
  versioned: true
  metadata: {kedro-viz: {layer: 7 reporting}, mlflow: artifact}
