# Override any value in conf/local/parameters.yml, or for one run:
#   kedro run --params simulation.preset=rep4ex,model.encoder=mmr
# docs/pipelines.md lists every parameter.

# The world of `kedro run`: a preset, and any of its fields to change (rows, latents, ...).
simulation:
  preset: infoiv
  seed: 0

# The user's table, for `kedro run --pipelines analysis`. Columns are names or patterns.
table:
  path: null
  instruments: []
  features: []
  outcome: null
  controls: []
  clusters: null # one column, or a list of two
  layer: null # of an .h5ad file, whose .obs is the table and whose genes are the features
  # What a file leaves ambiguous (docs/files.md): sheet, decimal, encoding, separator, header_row,
  # data_rows, date_format, missing_values, numeric, categorical and feature_options.
  credentials: null # for a URL: an entry of conf/local/credentials.yml

# The settings of LatentIV.
model:
  latent_dim: auto
  encoder: auto
  first_stage: auto
  second_stage: auto
  modifiers: auto
  effort: standard
  missing: raise
  device: auto
  random_state: 0

# The level that a category's others are compared with, and the effect that leads the report.
report:
  reference: null
  headline: null

# The best action. `search: true` looks for it, as does any argument of `best_action`: bounds,
# constraints, cost, maximize or controls (docs/decisions.md).
best:
  search: null

# What a study's cell fits. `latentiv study` sets it for each cell.
method: {}

# MLflow. Without a uri: MLFLOW_TRACKING_URI if that is set, or else mlflow.db in the project.
tracking:
  enabled: true
  uri: null
  experiment: latentiv
  run_name: null

# A line for each stage and a bar for training.
progress: true

# The address of a Dask scheduler, whose workers then read features that are larger than memory.
scheduler: null
