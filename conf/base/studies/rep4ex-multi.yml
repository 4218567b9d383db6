# Rep4Ex, figure 7: trained on actions in [-1, 1]^d, asked about 100 actions in [-3, -1]^d.
# At d = 10 the stated mixing of ten latents into ten features is not injective.
repetitions: 10
world: {preset: rep4ex, shifts: []}
panels:
  d = 2: {latents: 2, instruments: 2}
  d = 4: {latents: 4, instruments: 4}
  d = 10: {latents: 10, instruments: 10}
methods:
  Rep4Ex-CF: {encoder: {name: mmr, holdout: 0}, second_stage: additive_mlp}
  Rep4Ex-CF-Oracle: {features: true_latents, encoder: identity, second_stage: additive_mlp}
  MLP of Y on A: {features: instruments, encoder: identity, second_stage: {name: naive, epochs: 50}}
  default: {}
table: [do_error, latent_r2]
figures:
  figure-7:
    title: "Rep4Ex, figure 7: error at unseen actions"
    kind: boxes
    measures: [do_error]
    log: true
quick: {repetitions: 3, rows: 4000, epoch_share: 0.2}
