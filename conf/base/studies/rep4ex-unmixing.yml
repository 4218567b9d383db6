# Rep4Ex, figures 2, 5 and 6: recovery of the latents as the actions' strength α grows.
# The text lists no values of α. MMR's penalty is 100, the choice of the paper's figure 4.
repetitions: 20
world: {preset: rep4ex_unmixing, shifts: []}
panels:
  d = 2: {latents: 2, instruments: 2}
  d = 4: {latents: 4, instruments: 4}
sweep: {parameter: strength, values: [0.5, 1, 2, 5]}
methods:
  AE-MMR: {encoder: {name: mmr, holdout: 0}, second_stage: null}
  AE-MMR-Oracle: {encoder: {name: mmr, holdout: 0}, oracle_start: true, second_stage: null}
  AE-Vanilla: {encoder: {name: autoencoder, holdout: 0}, second_stage: null}
  VAE: {encoder: {name: vae, holdout: 0}, second_stage: null}
  default: {second_stage: null}
table: [latent_r2]
figures:
  figure-2:
    title: "Rep4Ex, figure 2: recovery of the latents"
    kind: lines
    measures: [latent_r2]
    x_label: Intervention strength α
  figures-5-6:
    title: "Rep4Ex, figures 5 and 6: estimated against true latents (d = 2, α = 5)"
    kind: latents
    methods: [AE-MMR, AE-Vanilla, default]
quick: {repetitions: 3, rows: 1000, epoch_share: 0.1}
