# InfoIV, figures 2b and 3: error when the instruments' mean moves from 0 to 5.
# The paper's 2SLS is the plug-in. Its baselines on the true latents train for 100 epochs.
repetitions: 10
world: {preset: infoiv}
methods:
  InfoNCE + control function:
    encoder: &infonce {name: infonce, holdout: 0}
    second_stage: additive_mlp
  Auxiliary + control function:
    encoder: &auxiliary {name: auxiliary, holdout: 0}
    second_stage: additive_mlp
  Naive on true Z: {features: true_latents, encoder: identity, second_stage: naive}
  Oracle control function:
    features: true_latents
    encoder: identity
    second_stage: {name: additive_mlp, epochs: 100}
  InfoNCE + plug-in 2SLS: {encoder: *infonce, second_stage: plugin_2sls}
  Auxiliary + plug-in 2SLS: {encoder: *auxiliary, second_stage: plugin_2sls}
  Oracle plug-in 2SLS:
    features: true_latents
    encoder: identity
    second_stage: {name: plugin_2sls, epochs: 100}
  InfoNCE + consistent 2SLS: {encoder: *infonce, second_stage: 2sls}
  default: {}
table: [effect_error, shifted_error]
figures:
  figure-2b:
    title: "InfoIV, figure 2b: the control function under shifted instruments"
    kind: lines
    measures: [outcome_mse_by_shift, effect_error_by_shift]
    x_label: Shift of the instruments' mean
    log: true
    methods:
      - InfoNCE + control function
      - Auxiliary + control function
      - Oracle control function
      - Naive on true Z
      - default
  figure-3:
    title: "InfoIV, figure 3: 2SLS under shifted instruments"
    kind: lines
    measures: [outcome_mse_by_shift, effect_error_by_shift]
    x_label: Shift of the instruments' mean
    log: true
    methods:
      - InfoNCE + plug-in 2SLS
      - Auxiliary + plug-in 2SLS
      - Oracle plug-in 2SLS
      - InfoNCE + consistent 2SLS
      - Naive on true Z
      - default
quick: {repetitions: 3, rows: 4000, epoch_share: 0.5}
