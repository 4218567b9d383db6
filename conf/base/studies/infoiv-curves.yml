# InfoIV, figure 4: the estimated effect of one latent, seen through one feature.
# The paper shows one run. Here the world is fixed and the rows are redrawn, which gives the bands.
repetitions: 10
world: {preset: infoiv_curves, world_seed: 0, shifts: []}
panels:
  Linear: {effect: linear}
  Tanh: {effect: tanh}
  Abs: {effect: abs}
methods:
  InfoNCE + control function: {encoder: {name: infonce, holdout: 0}, second_stage: additive_mlp}
  Least squares on true Z: {features: true_latents, encoder: identity, second_stage: naive}
  default: {}
table: [effect_error]
figures:
  figure-4:
    title: "InfoIV, figure 4: the effect of a one-dimensional treatment"
    kind: lines
    measures: [effect_curve]
    x_label: True latent Z
quick: {repetitions: 3, rows: 4000, epoch_share: 0.5}
